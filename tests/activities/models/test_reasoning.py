"""Reasoning and commentary are recorded, and are never part of the answer."""

import pytest

from perdure.activities.models.providers.openai.responses import ResponsesProtocol
from perdure.activities.models.reasoning import StreamedAnswer, split_reasoning
from support.agents import get_event_details
from support.graphs import agent, chain
from support.model import ModelReply
from support.model_formats import Chat, Responses

REPLIES = [
    "<think>ACCEPT? No.</think>REJECT it",
    "\n<think>\nACCEPT? No.\n</think>\n\nREJECT it",
    "ACCEPT? No.</think>REJECT it",
    "ACCEPT? No. </think> REJECT it",
    "ACCEPT? No.\n</think>\n\nREJECT it",
    "REJECT it<think>ACCEPT? No.</think>",
    "<THINKING>ACCEPT? No.</THINKING>REJECT it",
    "<thought>ACCEPT? No.</thought>REJECT it",
    "[THINK]ACCEPT? No.[/THINK]REJECT it",
    "<think></think><think>ACCEPT? No.</think>REJECT it",
    "REJECT it\n<think>ACCEPT? No.</think>",
]
LITERAL_TAG_TEXTS = [
    "Use the <think> tag.",
    "<think> is a tag that some models emit.",
    "Models wrap reasoning in <think>...</think> tags.",
    "Strip everything before </think> and keep the rest.",
    "The closing tag is </think>",
    "`</think>` closes the block.",
    "It ends with '</think>' there.",
    "Example:\n<think>a</think>\nb",
    "To close it, write:\n</think>\nThat is all.",
    "It is a tag.\n<think> appears first.",
    "One form exists. <think>a</think> precedes the answer.",
    "Like this\n```\n<think>a</think>\n```",
    '{"sample": "a.</think>b"}',
    "<result>\n<reasoning>a</reasoning>\n</result>",
]


def render_stream(text, chunk_length):
    answer, displayed = StreamedAnswer(), [""]
    for index in range(0, len(text), chunk_length):
        addition, is_replacement = answer.add_chunk(text[index : index + chunk_length])
        displayed.append(addition if is_replacement else displayed[-1] + addition)
    return displayed


def build_message(text, phase):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "phase": phase, "content": content}


@pytest.mark.parametrize("text", REPLIES)
def test_reasoning_is_separated(text):
    assert split_reasoning(text) == ("REJECT it", "ACCEPT? No.", False)
    assert render_stream(text, 1)[-1] == render_stream(text, 7)[-1] == "REJECT it"


@pytest.mark.parametrize("text", LITERAL_TAG_TEXTS)
def test_literal_reasoning_tag_is_kept(text):
    assert split_reasoning(text) == (text, "", False)
    assert render_stream(text, 1)[-1] == text


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ('<think>say "ACCEPT"</think>"REJECT"', '"REJECT"'),
        ("<think>I end with `</think>` soon</think>REJECT", "REJECT"),
        ("<think> is it ACCEPT? no</think>REJECT", "REJECT"),
        ("maybe ACCEPT but no </think> REJECT", "REJECT"),
        ("Sure. <think>ACCEPT?</think>REJECT", "Sure. REJECT"),
        ("<think>a</think>\n\n    indented", "    indented"),
        ("<think>a</think>End with </think> always.", "End with </think> always."),
    ],
)
def test_block_boundaries(text, answer):
    assert split_reasoning(text).answer == answer


def test_an_open_block_is_never_displayed():
    answer = "REJECT " * 50
    displayed = render_stream(f"<think>{'ACCEPT ' * 500}</think>\n{answer}", 3)
    assert displayed[-1] == answer and all(map(answer.startswith, displayed))


@pytest.mark.parametrize("stream", [True, False])
async def test_every_protocol_separates_reasoning(harness, protocol, stream):
    harness.model.script_replies('<think>```json\n{"n": 0}\n```</think>{"n": 1}')
    response = await harness.call_model(
        "x", output_schema={"type": "object"}, params={"stream": stream}
    )
    assert (response.text, response.reasoning, response.failure_kind) == (
        '{"n": 1}',
        '```json\n{"n": 0}\n```',
        None,
    )


@pytest.mark.parametrize(("finish", "failure_kind"), [("stop", "incomplete"), ("length", "cut")])
async def test_an_unclosed_block_is_not_an_answer(harness, protocol, finish, failure_kind):
    harness.model.script_replies(ModelReply("<think>I could say ACCEPT", finish=finish))
    response = await harness.call_model("x")
    assert (response.text, response.reasoning, response.failure_kind) == (
        "",
        "I could say ACCEPT",
        failure_kind,
    )


async def test_thinking_content_parts_are_reasoning(harness, monkeypatch):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "ACCEPT?"}]}
    delta = {"content": [thinking, {"type": "text", "text": "REJECT"}]}
    monkeypatch.setattr(Chat, "events", lambda *_: [{"choices": [{"delta": delta}]}, "[DONE]"])
    response = await harness.call_model("x")
    assert (response.text, response.reasoning) == ("REJECT", "ACCEPT?")


@pytest.mark.parametrize(
    ("phase", "expected"),
    [
        ("final_answer", ("Done.", None)),
        (None, ("Done.", None)),
        ("commentary", ("", "incomplete")),
    ],
)
async def test_commentary_is_not_the_answer(harness, monkeypatch, phase, expected):
    output = [build_message("I will check.", "commentary"), build_message("Done.", phase)]
    monkeypatch.setattr(Responses, "whole", lambda *_: {"status": "completed", "output": output})
    harness.model.responses = True
    response = await harness.call_model("x", params={"stream": False})
    assert (response.text, response.failure_kind) == expected and response.reasoning.startswith(
        "I will check."
    )


def test_commentary_is_not_displayed():
    displayed = []
    responses_protocol = ResponsesProtocol(displayed.append)
    for text, phase in [("I will check.", "commentary"), ("Done.", "final_answer")]:
        responses_protocol.read_event(
            {"type": "response.output_item.added", "item": build_message("", phase)}
        )
        responses_protocol.read_event({"type": "response.output_text.delta", "delta": text})
    assert "".join(displayed) == "Done."


async def test_reasoning_is_recorded_and_not_sent_to_the_next_agent(run_graph, model):
    model.script_replies(REPLIES[0], ModelReply("done", reasoning="separate field"))
    run, _ = await run_graph(chain(agent("A"), agent("B")))
    assert model.calls[1].texts == ["REJECT it"]
    recorded = [details["reasoning"] for details in await get_event_details(run, "model")]
    assert recorded == ["ACCEPT? No.", "separate field"]
