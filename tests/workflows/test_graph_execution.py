"""Branches, edge functions, subgraphs, requests and cancellation on a Temporal server."""

import threading
from itertools import pairwise

import pytest
from temporalio.client import Client

import perdure
from support.graphs import agent, chain, edge, graph, human, literal, node, subgraph
from support.project import wait_until
from support.workflow_handles import get_workflow_handle


async def test_a_fast_branch_finishes_during_a_slow_model_call(run_graph, model):
    fast_branch_finished = threading.Event()

    def reply(call):
        if call.system == "C":
            fast_branch_finished.set()
        return str(fast_branch_finished.wait(60)) if call.system == "Slow" else call.system

    model.reply = reply
    nodes = [
        *map(agent, ["Slow", "A", "B", "C"]),
        node("Z", "passthrough", only_last_message=False),
    ]
    edges = [("A", "B"), ("B", "C"), ("C", "Z"), ("Slow", "Z")]
    run, _ = await run_graph(graph(nodes, edges, start=["Slow", "A"]))
    [join] = await run.steps("Z")
    assert [message.text for message in join.inputs] == ["True", "C"]


async def test_user_conditions_and_processors_apply_to_edges(run_graph, project):
    project.write_file(
        "async def is_long(text):\n    return len(text) > 3\n", "functions/edge/rules.py"
    )
    project.write_file(
        "def tagged(text, context):\n    return {'content': f\"{context['vars']['TAG']}:{text}\"}\n"
        "def dropped(text, context):\n    return None\n",
        "functions/edge_processor/rules.py",
    )
    edges = [
        edge("A", "Dropped", process={"type": "function", "config": {"name": "dropped"}}),
        edge(
            "A",
            "B",
            condition="is_long",
            process={"type": "function", "config": {"name": "tagged"}},
        ),
    ]
    definition = graph([node("A", "passthrough"), agent("Dropped"), agent("B")], edges)
    _, state = await run_graph(definition, "hello", variables={"TAG": "t"})
    assert (state.output, state.steps) == ("B(t:hello)", {"A": 1, "B": 1})
    assert (await run_graph(definition, "hi", variables={"TAG": "t"}))[1].steps == {"A": 1}


async def test_any_node_id_works_in_a_loop_and_in_a_subgraph(run_graph):
    node_ids = ["node_1", "a/b.1", "审核 é%", "x" * 300]
    inner = graph(
        [*map(agent, node_ids)],
        [*pairwise(node_ids), edge(node_ids[-1], node_ids[0], condition=False)],
    )
    run, state = await run_graph(chain(subgraph(node_ids[-1], inner), subgraph(node_ids[1], inner)))
    assert (state.status, state.steps) == ("completed", {node_ids[-1]: 1, node_ids[1]: 1})
    assert len(await run.steps()) == 10


async def test_the_graph_is_frozen_when_the_run_starts(run_graph, project):
    project.write_file(chain(literal("L", "before")), "inner.yaml")
    inner = {
        "id": "Sub",
        "type": "subgraph",
        "config": {"type": "file", "config": {"path": "inner.yaml"}},
    }
    run, _ = await run_graph(chain(human("H"), inner))
    project.write_file(chain(literal("L", "after")), "inner.yaml")
    (project.directory / "graph.yaml").unlink()
    await run.answer("go")
    assert (await run.result()).output == "before"


async def test_requests_are_open_concurrently_across_subgraphs(run_graph):
    nodes = [
        human("Top"),
        subgraph("Sub", chain(subgraph("Deep", chain(human("Inner"))))),
        agent("Join"),
    ]
    run, state = await run_graph(
        graph(nodes, [("Top", "Join"), ("Sub", "Join")], start=["Top", "Sub"])
    )
    inner, top = state.requests
    assert (state.status, inner.node, inner.inputs[0].source) == ("waiting", "Inner", "TASK")
    for options, expected_error in (
        ({}, "2 requests are open"),
        ({"request": "Top.9"}, "does not exist"),
    ):
        with pytest.raises(perdure.Invalid, match=expected_error):
            await run.answer("x", **options)
    with pytest.raises(perdure.Invalid, match="empty"):
        await run.answer(" ", request=top.id)
    await run.answer("second", request=inner.id)
    assert [request.id for request in (await run.result()).requests] == [top.id]
    with pytest.raises(perdure.Invalid, match="already settled"):
        await run.answer("again", request=inner.id)
    await run.answer("first")
    assert (await run.result()).output == "Join(first|second)"


async def test_a_raw_temporal_signal_answers_a_request_without_approvers(
    run_graph, client, shared_server
):
    run, _ = await run_graph(chain(human("H")))
    handle = (await Client.connect(shared_server[1])).get_workflow_handle(run.id)
    await handle.signal("answer", {"text": ["malformed"]})
    await handle.signal("answer", {"text": "by signal"})
    assert (await run.ending()).output == "by signal"


async def test_a_subgraph_reports_its_usage_and_iteration_limit(run_graph):
    endless_loop = graph([agent("A")], [("A", "A")], max_iterations=3)
    _, state = await run_graph(chain(subgraph("Sub", endless_loop), agent("B")))
    assert (state.status, state.usage.calls, state.usage.input_tokens) == ("incomplete", 4, 40)
    assert "'A' hit its cap of 3" in state.error and state.output.startswith("B(")


async def test_cancel_stops_a_model_call_inside_a_subgraph(project, client, model):
    release = threading.Event()
    model.reply = lambda call: str(release.wait(60)) if call.system == "Slow" else "ok"
    run = await client.start(
        project.write_file(chain(subgraph("Sub", chain(agent("A"), agent("Slow")))))
    )
    await wait_until(lambda: len(model.calls) == 2)
    state = await run.cancel()
    release.set()
    child = await (await get_workflow_handle(client, f"{run.id}/Sub.1/graph")).describe()
    assert (state.status, state.usage.calls) == ("cancelled", 2)
    assert not child.raw_description.pending_activities
