"""Responses requests leave no state on the server."""

import pytest

from perdure.activities.models.providers.base import ConversationTurn, ProviderRequest
from perdure.activities.models.providers.openai.responses import ResponsesProtocol
from perdure.graph.nodes.agent import ModelCallOptions
from perdure.wire.nodes.agent import ToolCall, TurnMetadata
from support.model import ModelReply

ENCRYPTED_REASONING = "reasoning.encrypted_content"
LOGPROBS = "message.output_text.logprobs"


@pytest.mark.parametrize(
    ("params", "expected_store", "expected_include"),
    [
        ({}, False, [ENCRYPTED_REASONING]),
        ({"include": [LOGPROBS]}, False, [LOGPROBS, ENCRYPTED_REASONING]),
        ({"store": True}, True, None),
    ],
)
async def test_store_defaults_to_false(harness, params, expected_store, expected_include):
    harness.model.responses = True
    await harness.call_model("x", params=params)
    [call] = harness.model.calls
    assert call.body["store"] is expected_store
    assert call.body.get("include") == expected_include


@pytest.mark.parametrize("params", [{}, {"include": [LOGPROBS]}])
async def test_a_model_without_encrypted_reasoning_still_gets_store_false(harness, params):
    error_reply = ModelReply("Encrypted content is not supported with this model.", status=400)
    harness.model.responses = True
    harness.model.reply = lambda call: (
        error_reply if ENCRYPTED_REASONING in str(call.body) else "fine"
    )
    assert (await harness.call_model("x", params=params)).text == "fine"
    assert [call.body["store"] for call in harness.model.calls] == [False, False]
    assert harness.model.calls[1].body.get("include") == params.get("include")


async def test_a_server_without_the_store_parameter_is_usable(harness):
    error_reply = ModelReply("Unknown parameter: 'store'.", status=400)
    harness.model.responses = True
    harness.model.reply = lambda call: error_reply if "store" in call.body else "fine"
    assert (await harness.call_model("x")).text == "fine"


@pytest.mark.parametrize(
    ("content", "expected_ids"), [({"encrypted_content": "e"}, ["rs_1", "fc_1"]), ({}, [None])]
)
def test_a_reasoning_item_is_replayed_only_with_its_content(content, expected_ids):
    native = [
        {"type": "reasoning", "id": "rs_1", **content},
        {"type": "function_call", "id": "fc_1"},
    ]
    detail = TurnMetadata(calls=(ToolCall(id="c", name="f", arguments="{}"),), native=native)
    request = ProviderRequest(
        "m", "", [ConversationTurn("assistant", "", detail=detail)], [], {}, ModelCallOptions()
    )
    items = ResponsesProtocol(print).build_body(request, {})["input"]
    assert [item.get("id") for item in items] == expected_ids
