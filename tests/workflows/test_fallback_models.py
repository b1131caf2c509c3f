"""An agent tries its `fallback` models in order."""

import json

import pytest

from support.error_graphs import build_handled_graph
from support.graphs import agent, chain
from support.model import FakeModel, ModelReply
from support.workflow_handles import fetch_history_events
from support.workflow_limits import override_workflow_limits

FALLBACK = [{"name": "second"}, {"name": "third"}]
RETRY = {"max_attempts": 2, "min_wait_seconds": 0, "max_wait_seconds": 0}


def list_model_names(model):
    return [call.body["model"] for call in model.calls]


@pytest.mark.parametrize(
    ("failure", "request_count"),
    [(ModelReply(status=503), 2), (ModelReply(refusal="no"), 1), (ModelReply("prose"), 2)],
)
async def test_the_next_model_answers_without_the_failed_responses(
    run_graph, model, failure, request_count
):
    model.reply = lambda call: failure if call.body["model"] == "m" else "{}"
    config = {"fallback": FALLBACK, "retry": RETRY, "output_schema": {"type": "object"}}
    run, state = await run_graph(chain(agent("A", **config)))
    assert (state.output, list_model_names(model)) == ("{}", ["m"] * request_count + ["second"])
    assert model.calls[-1].texts == ["task"]
    events = [event async for event in run.events(follow=False) if event.kind == "model"]
    assert events[-1].detail["model"] == "second"


async def test_completed_tool_calls_are_not_repeated(run_graph, project, model, monkeypatch):
    override_workflow_limits(monkeypatch, max_history_events=15)
    log_path = project.directory / "calls.log"
    source = f"def count() -> str:\n    open({str(log_path)!r}, 'a').write('x')\n    return 'one'\n"
    project.write_file(source, "functions/function_calling/count.py")
    model.script_replies(ModelReply(calls=[("count", {})]), ModelReply(status=400), "done")
    tooling = [{"type": "function", "config": {"tools": [{"name": "count"}]}}]
    _, state = await run_graph(chain(agent("A", tooling=tooling, fallback=FALLBACK)))
    assert (state.output, list_model_names(model)) == ("done", ["m", "m", "second"])
    assert (model.calls[-1].results, log_path.read_text()) == (["one"], "x")


async def test_resume_starts_again_at_the_first_model(run_graph, model):
    model.script_replies(*[ModelReply(status=400)] * 3, "fine")
    run, state = await run_graph(chain(agent("A", fallback=FALLBACK)))
    assert state.status == "paused" and "'third'" in state.error
    await run.resume()
    assert (await run.result()).output == "fine"
    assert list_model_names(model) == ["m", "second", "third", "m"]


async def test_an_error_edge_takes_the_failure_of_the_last_model(run_graph, model):
    model.reply = lambda call: ModelReply(status=400)
    _, state = await run_graph(build_handled_graph(agent("A", fallback=FALLBACK)))
    assert "'third'" in json.loads(state.output)["message"]


async def test_a_refused_key_pauses_without_a_fallback(run_graph, model):
    model.reply = lambda call: ModelReply(status=401)
    _, state = await run_graph(chain(agent("A", fallback=FALLBACK)))
    assert (state.status, list_model_names(model)) == ("paused", ["m"])


async def test_a_fallback_server_gets_its_own_key_which_stays_out_of_history(
    run_graph, client, model
):
    model.reply = lambda call: ModelReply(status=400)
    key = "fallback-key-0123456789"
    with FakeModel() as other_model:
        fallback = {"name": "second", "base_url": other_model.url, "api_key": key}
        run, state = await run_graph(chain(agent("A", fallback=fallback)))
    assert state.output == "A(task)"
    assert other_model.calls[0].headers["Authorization"] == f"Bearer {key}"
    assert key not in (await run.get_plan()).encode().decode()
    assert key not in str(await fetch_history_events(client, run.id))
