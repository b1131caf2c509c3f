"""An incomplete response is never treated as complete."""

import pytest

from perdure.errors import StepError
from support.graphs import agent, chain
from support.model import ModelReply
from support.model_formats import Chat, Responses

TEXT = {"choices": [{"delta": {"content": "12"}, "finish_reason": None}]}
USAGE = {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 1}}
MESSAGE = {"type": "message", "content": [{"type": "output_text", "text": "12"}]}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("finish", "failure_kind"),
    [
        *[(reason, None) for reason in ("stop", "STOP", "eos", "eos_token", "end_turn")],
        *[(reason, "cut") for reason in ("length", "model_length", "MAX_TOKENS")],
        ("sensitive", "refused"),
        *[(reason, "incomplete") for reason in ("abort", "insufficient_system_resource", "new")],
    ],
)
async def test_chat_finish_reasons(harness, finish, failure_kind, stream):
    harness.model.script_replies(ModelReply("12", finish=finish))
    response = await harness.call_model("x", params={"stream": stream})
    assert (response.failure_kind, response.request_count) == (failure_kind, 1)
    assert failure_kind != "incomplete" or finish in response.failure_reason


async def test_an_unknown_finish_reason_pauses_the_run(run_graph, model):
    model.script_replies(ModelReply("The sum owed is 12", finish="abort"))
    _, state = await run_graph(chain(agent("A")))
    assert (state.status, state.output) == ("paused", None)


async def test_a_later_stop_does_not_hide_truncation(harness, monkeypatch):
    finish_events = [{"choices": [{"finish_reason": reason}]} for reason in ("length", "stop")]
    monkeypatch.setattr(Chat, "events", lambda *_: [TEXT, *finish_events])
    assert (await harness.call_model("x")).failure_kind == "cut"


@pytest.mark.parametrize("events", [[TEXT], [TEXT, USAGE], [USAGE | TEXT], ["[DONE]"]])
async def test_stream_without_a_terminal_event_is_retried(harness, monkeypatch, events):
    monkeypatch.setattr(Chat, "events", lambda *_: events)
    with pytest.raises(StepError, match="5 tries, the reply ended before it was complete"):
        await harness.call_model("x")


@pytest.mark.parametrize(("max_tokens", "failure_kind"), [(9, None), (1, "cut")])
async def test_done_completes_a_stream_below_the_token_limit(
    harness, monkeypatch, max_tokens, failure_kind
):
    monkeypatch.setattr(Chat, "events", lambda *_: [TEXT, USAGE, "[DONE]"])
    response = await harness.call_model("x", params={"max_tokens": max_tokens})
    assert (response.text, response.failure_kind, response.request_count) == ("12", failure_kind, 1)


@pytest.mark.parametrize(
    ("event_type", "fields", "failure_kind"),
    [
        ("completed", {}, None),
        ("incomplete", {"status": None}, "cut"),
        ("incomplete", {"incomplete_details": {"reason": "max_messages"}}, "incomplete"),
        ("completed", {"incomplete_details": {"reason": "max_output_tokens"}}, "cut"),
        ("completed", {"output": [MESSAGE | {"status": "incomplete"}]}, "cut"),
    ],
)
async def test_responses_terminal_events(harness, monkeypatch, event_type, fields, failure_kind):
    event = {"type": f"response.{event_type}", "response": {"output": [MESSAGE], **fields}}
    monkeypatch.setattr(Responses, "events", lambda *_: [event])
    harness.model.responses = True
    assert (await harness.call_model("x")).failure_kind == failure_kind


async def test_done_completes_a_responses_stream_of_finished_items(harness, monkeypatch):
    events = [{"type": "response.output_item.done", "item": MESSAGE}]
    monkeypatch.setattr(Responses, "events", lambda *_: events)
    harness.model.responses = True
    with pytest.raises(StepError, match="ended before it was complete"):
        await harness.call_model("x")
    events.append("[DONE]")
    assert (await harness.call_model("x")).text == "12"
