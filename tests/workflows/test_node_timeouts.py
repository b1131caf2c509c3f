"""A node's `timeout` cancels what is in flight, and fails the step with the code `timeout`."""

import asyncio
import json
import threading

import pytest

from support.error_graphs import add_fan_out, build_handled_graph, wait_for_status
from support.graphs import agent, chain, dynamic_edge, human, node, subgraph
from support.model import ModelReply, echo_request
from support.workflow_limits import override_workflow_limits


@pytest.fixture
def release_event(model):
    """The node `Slow` gets no response before this event is set."""
    event = threading.Event()

    def reply(call):
        if call.system == "Slow":
            event.wait()
        return echo_request(call)

    model.reply = reply
    yield event
    event.set()


@pytest.mark.parametrize("is_map", [False, True])
@pytest.mark.usefixtures("release_event")
async def test_a_timeout_cancels_model_calls_and_emits_one_error(run_graph, is_map):
    content = build_handled_graph(agent("Slow") | {"timeout": 1})
    _, state = await run_graph(add_fan_out(content, dynamic_edge()) if is_map else content, "a b")
    error = json.loads(state.output)
    assert (error["code"], error["step"], state.status) == ("timeout", "Slow.1", "completed")
    assert "Next" not in state.steps


async def test_a_node_that_finishes_in_time_is_unaffected(run_graph, model, monkeypatch):
    override_workflow_limits(monkeypatch, max_history_events=15)
    inner = subgraph("Sub", chain(agent("A"), agent("B"))) | {"timeout": "1h"}
    _, state = await run_graph(build_handled_graph(inner))
    assert (state.output, len(model.calls)) == ("Next(B(A(task)))", 3)


async def test_a_timeout_withdraws_the_request_of_a_subgraph(run_graph, monkeypatch):
    override_workflow_limits(monkeypatch, max_history_events=15)
    run, _ = await run_graph(
        build_handled_graph(subgraph("Sub", chain(human("H"))) | {"timeout": 2})
    )
    state = await wait_for_status(run, "completed")
    assert (json.loads(state.output)["code"], list(state.requests)) == ("timeout", [])


async def test_resume_after_a_timeout_repeats_only_the_unfinished_units(run_graph, model):
    release_event = threading.Event()

    def reply(call):
        if call.texts == ["slow"]:
            release_event.wait()
        return echo_request(call)

    model.reply = reply
    content = add_fan_out(
        build_handled_graph(agent("A") | {"timeout": 5}, none="timeout"), dynamic_edge()
    )
    try:
        run, state = await run_graph(content, "fast slow")
    finally:
        release_event.set()
    assert state.status == "paused" and "timeout of 5 s" in state.error
    await run.resume()
    assert (await run.result()).output == "Next(A(fast)|A(slow))"
    assert [call.texts for call in model.calls].count(["fast"]) == 1


async def test_resume_after_a_timeout_opens_a_new_request(run_graph):
    run, _ = await run_graph(chain(human("H") | {"timeout": 3}))
    assert not (await wait_for_status(run, "paused")).requests
    await run.resume()
    await wait_for_status(run, "waiting")
    await run.answer("ok")
    assert (await run.result()).output == "ok"


async def test_a_paused_step_does_not_time_out(run_graph, model):
    model.script_replies(ModelReply(status=401), "fine")
    run, state = await run_graph(build_handled_graph(agent("A") | {"timeout": 3}))
    assert state.status == "paused"
    await asyncio.sleep(3)
    await run.resume()
    assert (await run.result()).steps == {"A": 1, "Next": 1}


async def test_a_timeout_cancels_a_script(run_graph):
    script = "import time\ntime.sleep(600)"
    _, state = await run_graph(build_handled_graph(node("P", "python") | {"timeout": 2}), script)
    assert json.loads(state.output)["code"] == "timeout"


async def test_resume_asks_before_it_repeats_a_cancelled_at_most_once_call(
    run_graph, project, model
):
    source = (
        "import time\nfrom perdure.functions import tool\n\n"
        "@tool(at_most_once=True)\ndef send() -> str:\n    time.sleep(600)\n"
    )
    project.write_file(source, "functions/function_calling/send.py")
    model.script_replies(ModelReply(calls=[("send", {})]), "done")
    tooling = [{"type": "function", "config": {"tools": [{"name": "send"}]}}]
    run, state = await run_graph(chain(agent("A", tooling=tooling) | {"timeout": 5}))
    assert state.status == "paused"
    await run.resume()
    [request] = (await run.result()).requests
    assert (list(request.choices), len(model.calls)) == (["repeat", "done", "skip"], 1)
    await run.cancel()
