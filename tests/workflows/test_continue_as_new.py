"""Continue-as-new preserves a run's state. Lowered limits trigger it every few steps."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from perdure.core import concurrency
from perdure.core.messages import Message
from perdure.graph.format import Edge, Node
from perdure.graph.scheduling import fanout
from perdure.wire import state_chunks
from perdure.wire.runs import MEMO_KEY, RunSnapshot
from support.graphs import agent, chain, dynamic_edge, edge, graph, human, map_graph, node, subgraph
from support.model import ModelReply, echo_request
from support.project import wait_until
from support.workflow_handles import get_workflow_handle
from support.workflow_limits import override_workflow_limits


@pytest.fixture(autouse=True)
def _lower_history_limits(monkeypatch):
    override_workflow_limits(monkeypatch, max_history_events=20)
    monkeypatch.setattr(state_chunks, "RESULTS_PER_CHUNK", 4)


async def fetch_start_attributes(client, run_id):
    """Return the start event attributes of each execution of `run_id`, newest first."""
    temporal, start_attributes, execution_id = await client._session.get_temporal_client(), [], None
    while execution_id != "":
        handle = temporal.get_workflow_handle(run_id, run_id=execution_id)
        first_event = await anext(handle.fetch_history_events())
        start_attributes.append(first_event.workflow_execution_started_event_attributes)
        execution_id = start_attributes[-1].continued_execution_run_id
    return start_attributes


async def count_continuations(client, run_id):
    return len(await fetch_start_attributes(client, run_id)) - 1


def build_graph_with_loop(*parallel_nodes, rounds=15):
    nodes = [
        *parallel_nodes,
        agent("A"),
        node("N", "loop_counter", max_iterations=rounds, message="n"),
        agent("Z"),
    ]
    edges = [edge("A", "A", carry_data=False), ("A", "N"), ("N", "A"), ("N", "Z")]
    edges += [(parallel_node["id"], "Z") for parallel_node in parallel_nodes]
    return graph(
        nodes, edges, start=["A", *(parallel_node["id"] for parallel_node in parallel_nodes)]
    )


async def test_requests_failures_counters_and_the_journal_are_preserved(run_graph, client, model):
    model.reply = lambda call: (
        ModelReply(status=401) if call.system.startswith("Bad") else echo_request(call)
    )
    inner = subgraph("Sub", chain(agent("Bad inside"), human("Inner")))
    run, state = await run_graph(
        build_graph_with_loop(human("H"), subgraph("Ask", chain(human("Q"))), agent("Bad"), inner)
    )
    assert await count_continuations(client, run.id) >= 2
    assert (state.status, len(state.error.splitlines()), len(model.calls)) == ("paused", 2, 17)
    assert [request.id for request in state.requests] == ["Ask.1/Q.1", "H.1"]
    model.reply = echo_request
    await run.resume()
    while (state := await run.result()).requests:
        await run.answer(state.requests[0].node, request=state.requests[0].id)
    assert (state.output, len(model.calls), state.usage.calls) == (
        "Z(H|Q|Bad(task)|Inner|n)",
        20,
        20,
    )
    assert [step.id for step in await run.steps("A")] == [f"A.{n}" for n in range(1, 16)]
    assert [event.kind async for event in run.events()].count("asked") == 3
    assert [summary.run_id for summary in await client.runs(limit=None)].count(run.id) == 1


async def test_the_memo_of_a_new_execution_contains_the_open_request(run_graph, client):
    run, _ = await run_graph(build_graph_with_loop(human("H")))
    converter, start_attributes = (
        (await client._session.get_temporal_client()).data_converter,
        await fetch_start_attributes(client, run.id),
    )
    [snapshot] = await converter.decode([start_attributes[0].memo.fields[MEMO_KEY]], [RunSnapshot])
    assert len(start_attributes) > 1 and [request.id for request in snapshot.requests] == ["H.1"]
    assert snapshot.started == (await run.state()).started


@pytest.mark.parametrize("outcome", ["finishes", "is cancelled"])
async def test_a_running_child_outlives_the_continue_as_new_of_its_parent(
    project, client, model, outcome
):
    release = threading.Event()
    model.reply = lambda call: (
        str(release.wait(60)) if call.system == "Slow" else echo_request(call)
    )
    run = await client.start(
        project.write_file(build_graph_with_loop(subgraph("Sub", chain(agent("Slow")))))
    )
    await wait_until(lambda: len(model.calls) == 16)
    assert await count_continuations(client, run.id) >= 2
    if outcome == "is cancelled":
        assert (await run.cancel()).status == "cancelled"
        child = await get_workflow_handle(client, f"{run.id}/Sub.1/graph")

        async def is_cancelled():
            return (await child.describe()).status.name == "CANCELED"

        await wait_until(is_cancelled)
    release.set()
    if outcome == "finishes":
        assert ((await run.result()).output, len(model.calls)) == ("Z(True|n)", 17)


@pytest.mark.parametrize(
    ("dynamic", "expected_call_count"),
    [
        (dynamic_edge(max_parallel=3), 20),
        (dynamic_edge(batch=10), 20),
        (dynamic_edge("tree", max_parallel=3), 11),
    ],
)
async def test_fan_out_progress_is_preserved(
    run_graph, client, model, dynamic, expected_call_count
):
    model.reply = lambda call: "+".join(call.texts)
    definition = map_graph(agent("M"))
    definition["graph"]["edges"][0]["dynamic"] = dynamic
    definition["graph"]["nodes"].append(agent("Z"))
    definition["graph"] |= {"edges": [*definition["graph"]["edges"], edge("M", "Z")], "end": ["Z"]}
    words = [f"w{n}" for n in range(20)]
    run, state = await run_graph(definition, " ".join(words))
    assert (state.output, len(model.calls), state.usage.calls) == (
        "+".join(words),
        expected_call_count + 1,
        expected_call_count + 1,
    )
    assert len([step for step in await run.steps("M") if step.finished]) == expected_call_count + 1


async def test_tree_progress_is_preserved_when_restoring_it_takes_several_workflow_tasks(
    run_graph, client, model, monkeypatch
):
    outline = {"<a>": "<a1> <a2>", "<b>": "<b1> <b2> <b3>"}
    model.reply = lambda call: outline.get(call.texts[0]) or "+".join(call.texts).strip("<>")
    monkeypatch.setattr(concurrency, "MAX_CONCURRENT_TASKS", 2)
    override_workflow_limits(monkeypatch, max_items_per_task=4)
    override_workflow_limits(monkeypatch, max_history_events=50)
    tree = map_graph(agent("M"), type="tree", pattern=r"<\w+>", recursive=True, max_parallel=1)
    run, state = await run_graph(tree, "<a> <b>")
    assert (state.output, len(model.calls)) == ("a1+a2+b1+b2+b3", 10)
    assert await count_continuations(client, run.id) >= 1


@pytest.mark.parametrize("recursive", [False, True])
async def test_a_large_tree_does_not_create_one_asyncio_task_per_group(recursive):
    """Creating all tasks after each continue-as-new would trigger the deadlock detector."""
    task_counts = []

    async def run_units(static_inputs, units):
        task_counts.append(len(asyncio.all_tasks()))
        return [Message(text="".join(m.text for m in messages)) for _, messages in units]

    dynamic = dynamic_edge("tree", split={"type": "message"}, recursive=recursive)
    edges = [Edge.model_validate(edge("In", "M", dynamic=dynamic))]
    leaves = [Message(text=f"{n},", dynamic=True) for n in range(500)]
    executor = SimpleNamespace(run_units=run_units, record_unit_count=lambda unit_count: None)
    initial_task_count = len(asyncio.all_tasks())
    [root] = await fanout.FanOut(
        "M.1", Node.model_validate(agent("M")), edges, leaves, executor
    ).run()
    assert (
        root.text == "".join(leaf.text for leaf in leaves)
        and max(task_counts) < initial_task_count + 5
    )


async def test_tool_loop_progress_is_preserved(run_graph, client, model):
    save_call = ("save_file", {"path": "log", "content": "x", "mode": "append"})
    model.reply = lambda call: ModelReply(calls=[save_call]) if len(call.results) < 8 else "done"
    tooling = [{"type": "function", "config": {"tools": [{"name": "save_file"}]}}]
    run, state = await run_graph(chain(agent("A", tooling=tooling)))
    assert await count_continuations(client, run.id) >= 2
    assert (state.output, len(model.calls), state.usage.calls) == ("done", 9, 9)
    assert await run.read((await run.files())["log"]) == b"x" * 8


async def test_a_loop_timer_is_preserved(run_graph, client):
    nodes = [
        agent("A"),
        node("T", "loop_timer", max_duration=3, message="up"),
        node("Z", "passthrough"),
    ]
    run, state = await run_graph(
        graph(nodes, [edge("A", "A", carry_data=False), ("A", "T"), ("T", "A"), ("T", "Z")])
    )
    timer_steps = await run.steps("T", texts=False)
    assert state.output == "up" and await count_continuations(client, run.id) >= 1
    assert (
        (timer_steps[-2].started - timer_steps[0].started).total_seconds()
        < 3
        <= (timer_steps[-1].started - timer_steps[0].started).total_seconds()
    )


async def test_a_map_passes_finished_units_in_identical_payloads_to_later_executions(
    run_graph, client, tmp_path
):
    run, state = await run_graph(
        map_graph(agent("M"), max_parallel=2), " ".join(f"w{n}" for n in range(24))
    )
    start_attributes = await fetch_start_attributes(client, run.id)
    payloads = [
        payload.data for start in start_attributes for payload in start.input.payloads[4:-1]
    ]
    assert state.output == "M(w23)" and len(payloads) > 2 * len(set(payloads))
    assert {start.workflow_task_timeout.seconds for start in start_attributes} == {3}
    assert (await run.audit(tmp_path / "audit.zip")).gaps == ()


async def test_the_continuation_input_does_not_grow_with_the_iteration_count(
    run_graph, client, model
):
    model.script_replies("words " * 100)
    definition = build_graph_with_loop(rounds=40)
    definition["graph"]["end"] = ["A"]
    run, _ = await run_graph(definition)
    last, *_, second, _ = await fetch_start_attributes(client, run.id)
    assert last.input.ByteSize() < second.input.ByteSize() + 2000
