"""The `wait` node on Temporal: timers, buffered events, timeouts, forks and audits."""

import asyncio
import json
import zipfile
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

import perdure
from perdure.errors import Invalid
from perdure.graph.external_events import MAX_EVENT_BYTES
from perdure.worker.process import start_worker
from perdure.workflows import event_buffer
from support.error_graphs import build_handled_graph, wait_for_status
from support.graphs import chain, dynamic_edge, edge, graph, human, node, subgraph
from support.project import wait_until
from support.workflow_handles import fetch_history_events, get_workflow_handle
from support.workflow_limits import override_workflow_limits

AMOUNT_SCHEMA = {"required": ["amount"], "properties": {"amount": {"type": "number"}}}


def wait(id="Wait", **config):
    return node(id, "wait", **config)


def join_inputs():
    return node("Join", "template", text="{% for item in inputs %}{{ item.text }};{% endfor %}")


async def list_outputs(run, node_id):
    return [output.text for step in await run.steps(node_id) for output in step.outputs]


async def test_a_run_reports_its_wait_and_emits_the_exact_event_data(run_graph):
    run, state = await run_graph(
        chain(wait(event="paid", timeout="30d"), node("Out", "passthrough"))
    )
    [open_wait] = state.waits
    assert (state.status, open_wait.step, open_wait.event) == ("waiting", "Wait.1", "paid")
    assert round((open_wait.until - state.started) / timedelta(days=1)) == 30
    assert state.next_timer == open_wait.until
    assert f"the event 'paid' at Wait until {open_wait.until:%Y-%m-%d}" in state.reason
    assert "waits for the event 'paid'" in str(await run.why("Out"))
    await run.send("paid", {"amount": Decimal("19.90"), "id": 12345678901234567890})
    state = await run.result()
    assert (state.output, state.waits) == ('{"amount": 19.90, "id": 12345678901234567890}', ())
    with pytest.raises(Invalid, match="has ended"):
        await run.send("paid")


async def test_timers_emit_the_last_input(run_graph):
    inner = chain(wait("Past", until="{{ text }}"), wait("Short", duration=0.3))
    run, _ = await run_graph(chain(subgraph("Sub", inner)), "2001-01-01T00:00:00+02:00")
    assert (await run.ending()).output == "2001-01-01T00:00:00+02:00"
    [step] = await run.steps("Short")
    assert [note.kind for note in step.notes] == ["wait_started"]


async def test_the_timer_of_a_subgraph_is_the_next_timer_of_the_run(run_graph):
    run, state = await run_graph(
        chain(subgraph("Sub", chain(wait(until="2030-01-01T02:00+02:00"))))
    )
    assert (state.status, state.next_timer) == ("waiting", datetime(2030, 1, 1, tzinfo=UTC))
    assert state.reason == "waiting for a timer at Wait until 2030-01-01 00:00:00 UTC"
    assert (await run.cancel()).status == "cancelled"


async def test_early_events_survive_continue_as_new_in_order(run_graph, client, monkeypatch):
    override_workflow_limits(monkeypatch, max_history_events=20)
    nested = subgraph("Outer", chain(subgraph("Inner", chain(wait("B", event="tick")))))
    run, _ = await run_graph(
        chain(human("Gate"), wait("A", event="tick"), nested, wait("C", event="tick"))
    )
    long_text = "x" * 5000
    for data, event_id in [(1, "a"), (8, "a"), (long_text, "b"), (9, "a"), (9, "b")]:
        await run.send("tick", data, id=event_id)
    first_event = (await fetch_history_events(client, run.id))[0]
    assert first_event.workflow_execution_started_event_attributes.continued_execution_run_id
    assert (await run.result()).buffered_event_count == 2
    await run.answer("go")
    assert [item.node for item in (await run.result()).waits] == ["C"]
    await run.send("tick", 3)
    assert (await run.ending()).output == "3"
    outputs = [await list_outputs(run, node_id) for node_id in "AB"]
    assert outputs == [["1"], [json.dumps(long_text)]]


@pytest.mark.parametrize("batch", [1, 3])
async def test_each_unit_consumes_the_event_with_its_key(run_graph, monkeypatch, batch):
    override_workflow_limits(monkeypatch, max_history_events=30)
    content = graph(
        [node("In", "passthrough"), wait(event="paid", key="k-{{ text }}"), join_inputs()],
        [edge("In", "Wait", dynamic=dynamic_edge(batch=batch)), ("Wait", "Join")],
    )
    run, state = await run_graph(content, "a b c")
    assert [item.key for item in state.waits] == ["k-a", "k-b", "k-c"]
    with pytest.raises(Invalid, match="needs a key"):
        await run.send("paid")
    for key, data in [("k-other", 0), ("k-c", 3), ("k-a", 1), ("k-b", 2)]:
        await run.send("paid", data, key=key, wait=False)
    assert (await run.ending()).output == "1;2;3;"


async def test_a_timeout_crosses_the_error_edge(run_graph):
    run, _ = await run_graph(build_handled_graph(wait(event="paid", timeout=0.2)))
    error = json.loads((await run.ending()).output)
    assert (error["code"], error["step"]) == ("timeout", "Wait.1")


async def test_resume_after_a_timeout_consumes_the_late_event(run_graph):
    run, _ = await run_graph(chain(wait(event="paid", timeout=0.2)))
    await wait_for_status(run, "paused")
    await run.send("paid", "late")
    assert (await run.result()).status == "paused"
    await run.resume()
    assert (await run.ending()).output == '"late"'


async def test_an_event_counts_by_when_temporal_received_it(project):
    content = graph(
        [wait("Early", event="early", timeout=4), wait("Late", event="late", timeout=4)],
        start=["Early", "Late"],
    )
    async with perdure.connect(project.directory) as client:
        async with start_worker(project.directory, None, print, drain_seconds=0):
            run = await client.start(project.write_file(content), "task")
            state = await run.result()
        handle = await get_workflow_handle(client, run.id)
        await handle.signal("event", "malformed")
        await handle.signal("event", {"name": "early", "data": {"amount": 1}})
        await wait_until(lambda: datetime.now(UTC) > max(item.until for item in state.waits))
        await handle.signal("event", {"name": "late"})
        async with start_worker(project.directory, None, print, drain_seconds=0):
            state = await wait_for_status(run, "paused")
            assert [(item.step, item.code) for item in state.failures] == [("Late.1", "timeout")]
            assert await list_outputs(run, "Early") == ['{"amount": 1}']
            await run.cancel()


async def test_invalid_events_are_rejected_and_the_wait_stays_open(run_graph, client):
    run, _ = await run_graph(chain(wait(event="paid", schema=AMOUNT_SCHEMA)))
    handle = await get_workflow_handle(client, run.id)
    cases = [
        ("payed", "{}", "did you mean 'paid'"),
        ("paid", "{", "is not JSON"),
        ("paid", "NaN", "is not JSON"),
        ("paid", '{"amount": "1"}', "'Wait': at $.amount"),
        ("paid", json.dumps("x" * MAX_EVENT_BYTES), "the limit is 262,144"),
    ]
    for name, data_json, expected_error in cases:
        with pytest.raises(Invalid) as error:
            await run.send(name, data_json=data_json, id="7")
        assert expected_error in str(error.value)
        await handle.signal("event", {"name": name, "data_json": data_json, "id": 7})
    await handle.signal("event", {"name": "paid", "data": {"amount": 5}, "id": 7})
    assert (await run.ending()).output == '{"amount": 5}'
    rejections = [event async for event in run.events() if event.kind == "event_rejected"]
    for rejection, (_, _, expected_error) in zip(rejections, cases, strict=True):
        assert expected_error in rejection.detail["reason"]


async def test_a_full_buffer_accepts_only_an_event_that_is_awaited(run_graph, monkeypatch):
    monkeypatch.setattr(event_buffer, "MAX_BUFFERED_EVENTS", 1)
    run, _ = await run_graph(chain(wait("A", event="first"), wait("B", event="second")))
    await run.send("second", 1)
    with pytest.raises(Invalid, match="already buffers"):
        await run.send("second", 2)
    await run.send("first")
    assert (await run.ending()).output == "1"


async def test_a_fork_inherits_the_events_that_were_buffered_at_its_step(run_graph, client):
    waits = [wait(node_id, event="tick") for node_id in "ABC"]
    run, _ = await run_graph(chain(human("Gate"), *waits))
    await run.send("tick", 1)
    await run.send("tick", 2)
    await run.answer("go")
    await run.result()
    await run.send("tick", 3)
    await run.ending()
    for _ in range(2):
        run = await client.fork(run.id, "B")
        assert [item.node for item in (await run.result()).waits] == ["C"]
        await run.send("tick", 4)
        await run.ending()
        assert [await list_outputs(run, node_id) for node_id in "ABC"] == [["1"], ["2"], ["4"]]


async def test_an_audit_archive_holds_the_events_and_verifies(run_graph, project):
    content = chain(wait("Pause", duration=0.1), subgraph("Sub", chain(wait(event="paid"))))
    run, _ = await run_graph(content)
    await run.send("paid", {"amount": 5}, id="payment-1")
    await run.ending()
    await run.audit(path := project.directory / "audit.zip")
    with zipfile.ZipFile(path) as archive:
        [note] = json.loads(archive.read("run.json"))["notes"]
        assert b"event_consumed" in archive.read("steps.jsonl")
    assert "payment-1" in json.dumps(note)
    completed = await asyncio.to_thread(project.run_command, "audit", "verify", path)
    assert completed.returncode == 0, completed


async def test_log_output_false_hides_the_event_data(run_graph):
    run, _ = await run_graph(chain(wait(event="paid") | {"log_output": False}))
    await run.send("paid", "confidential")
    await run.ending()
    details = {event.kind: event.detail async for event in run.events()}
    assert "event_received" in details
    assert "confidential" not in str(details)
