"""Conversations have the structure that each provider requires."""

from copy import replace

import pytest

from perdure.activities.models.call import call_model
from perdure.activities.models.tool_choice import relax_tool_choice, remove_tool_params
from perdure.core.messages import Message, MessageBundle
from support.agents import build_function_tooling
from support.model import ModelReply

TOOLS = build_function_tooling("get_current_time")
CALL = [("get_current_time", {})]


async def run_tool_round(harness, *inputs, **config):
    """Make two model calls with a tool result between them, and return the node's output."""
    agent = harness.build_agent(tooling=TOOLS, **config)
    call_input = await harness.build_call_input(agent, *inputs)
    first = await call_model(harness.create_context(), agent, call_input)
    [tool_call] = first.tool_calls
    result = Message(
        role="tool", text="noon", metadata={"call_id": tool_call.id, "tool": tool_call.name}
    )
    transcript = MessageBundle(previous_page=first.transcript, recent=(result,))
    final = await call_model(
        harness.create_context(), agent, replace(call_input, transcript=transcript)
    )
    return Message(role="assistant", text=final.text, trace=final.transcript)


def get_reasoning(call):
    return [m.get("reasoning_content") for m in call.body["messages"] if m["role"] == "assistant"]


@pytest.mark.parametrize(
    "roles", [["assistant"], ["user", "assistant"], ["assistant", "assistant", "system"]]
)
async def test_gemini_model_turns_are_between_user_turns(harness, roles):
    await harness.call_model(*(Message(role=role, text=role) for role in roles), provider="gemini")
    sent_roles = [content["role"] for content in harness.model.calls[0].body["contents"]]
    assert sent_roles == ["user", "model"] * roles.count("assistant") + ["user"]


async def test_gemini_function_calls_follow_user_turns_when_only_a_trace_is_in_context(harness):
    harness.model.script_replies(ModelReply(calls=CALL), "one", ModelReply(calls=CALL), "two")
    output = await run_tool_round(harness, "task", provider="gemini")
    await run_tool_round(harness, output, provider="gemini")
    previous, last = (call.body["contents"] for call in harness.model.calls[-2:])
    assert [content["role"] for content in last] == ["user", "model"] * 3 + ["user"]
    assert last[: len(previous)] == previous


@pytest.mark.parametrize(
    "params",
    [
        {"function_calling_config": {"mode": "ANY", "allowed_function_names": ["x"]}},
        {"tool_config": {"function_calling_config": {"mode": "any"}}},
        {"tool_config": {"functionCallingConfig": {"mode": "ANY"}}},
    ],
)
async def test_gemini_is_forced_to_call_only_in_the_first_request(harness, params):
    harness.model.script_replies(ModelReply(calls=CALL), "done")
    await run_tool_round(harness, "task", provider="gemini", params=params)
    configs = [call.body["toolConfig"]["functionCallingConfig"] for call in harness.model.calls]
    assert (configs[0]["mode"], configs[1]) == ("ANY", {"mode": "AUTO"})


@pytest.mark.parametrize("responses", [False, True])
@pytest.mark.parametrize(
    "params", [{"tool_choice": "required"}, {"extra_body": {"tool_choice": "required"}}]
)
async def test_openai_is_forced_to_call_only_in_the_first_request(harness, params, responses):
    harness.model.responses = responses
    harness.model.script_replies(ModelReply(calls=CALL), "done")
    await run_tool_round(harness, "task", params=params)
    assert [call.body["tool_choice"] for call in harness.model.calls] == ["required", "auto"]


def test_relaxing_keeps_restrictions_on_tools():
    disabled = {"tool_choice": "none", "function_calling_config": {"mode": "NONE"}}
    assert relax_tool_choice(disabled) == disabled
    choice = {"type": "allowed_tools", "mode": "required", "tools": [{"name": "x"}]}
    assert relax_tool_choice({"tool_choice": choice}) == {"tool_choice": choice | {"mode": "auto"}}


def test_a_request_without_tools_has_no_tool_params():
    params = {"function_calling_config": {"mode": "ANY"}, "extra_body": {"tool_choice": 1, "n": 1}}
    assert remove_tool_params(params) == {"extra_body": {"n": 1}}


async def test_reasoning_is_returned_on_every_assistant_turn(harness):
    harness.model.script_replies(
        ModelReply(calls=CALL, reasoning="first"), ModelReply("one", reasoning="second")
    )
    output = await run_tool_round(harness, "task")
    await harness.call_model(
        Message(role="assistant", text="other"), output, "again", tooling=TOOLS
    )
    assert get_reasoning(harness.model.calls[-1]) == ["", "first", "second"]
    assert harness.model.calls[-1].texts[-2:] == ["one", "again"]


@pytest.mark.parametrize(("name", "expected"), [("deepseek-v4-pro", [""]), ("tiny", [None])])
async def test_empty_reasoning_is_sent_only_to_models_that_require_it(harness, name, expected):
    await harness.call_model(
        Message(role="assistant", text="draft"), "task", name=name, tooling=TOOLS
    )
    assert get_reasoning(harness.model.calls[0]) == expected


async def test_reasoning_is_added_after_a_server_reports_it_missing(harness):
    error_reply = ModelReply("The `reasoning_content` must be passed back to the API.", status=400)
    harness.model.reply = lambda call: error_reply if None in get_reasoning(call) else "done"
    response = await harness.call_model(
        Message(role="assistant", text="draft"), "task", tooling=TOOLS
    )
    assert response.text == "done"
