"""`reuse` takes model replies from an earlier run."""

import itertools

from support.agents import build_function_tooling
from support.graphs import agent, dynamic_edge, edge, graph, node
from support.model import ModelReply, echo_request


async def test_reuse_calls_the_model_only_for_new_inputs_and_the_merge(run_graph, model):
    nodes = [node("In", "passthrough"), agent("Read"), agent("Merge")]
    definition = graph(nodes, [edge("In", "Read", dynamic=dynamic_edge()), ("Read", "Merge")])
    first_run, _ = await run_graph(definition, "a b c")
    second_run, state = await run_graph(definition, "new a b c", reuse=first_run.id)
    assert [call.system for call in model.calls[4:]] == ["Read", "Merge"]
    assert (state.output, state.usage.calls) == ("Merge(Read(new)|Read(a)|Read(b)|Read(c))", 2)
    reused_steps = {event.step async for event in second_run.events() if event.detail.get("reused")}
    assert reused_steps == {f"Read.1/unit-{n}" for n in (2, 3, 4)}
    await run_graph(definition, "new a b c", reuse=second_run.id)
    assert len(model.calls) == 6
    await run_graph(definition, "a b c", reuse=first_run.id, model="another")
    await run_graph(definition, "a b c")
    assert len(model.calls) == 14


async def test_reuse_executes_tools_again_and_distinguishes_identical_requests(
    run_graph, client, model
):
    counter = itertools.count()
    tool_reply = ModelReply(calls=[("create_folder", {"path": "made"})])
    model.reply = lambda call: (
        tool_reply if call.tools and not call.results else f"{echo_request(call)}{next(counter)}"
    )
    nodes = [
        agent("A", role="same"),
        agent("B", role="same"),
        agent("T", tooling=build_function_tooling("create_folder")),
    ]
    definition = graph(nodes, is_majority_voting=True)
    first_run, _ = await run_graph(definition)
    second_run, _ = await run_graph(definition, reuse=first_run.id)
    assert not (await client.diff(first_run.id, second_run.id)).outputs.keys() & {"A.1", "B.1"}
    assert [event.kind async for event in second_run.events()].count("tool") == 1
    assert sum(not call.results for call in model.calls) == 3
