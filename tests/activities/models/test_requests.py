"""Construction of model requests and parsing of their responses."""

import asyncio
import json
import threading
from base64 import b64encode
from copy import replace

import psutil
import pytest

from perdure.activities.models.call import call_model
from perdure.core.messages import Message, MessageBundle
from perdure.wire.nodes.agent import TurnMetadata
from perdure.wire.run_config import ModelOverrides
from support.model import FakeModel, ModelReply
from support.project import wait_until

pytestmark = pytest.mark.slow

TIME_TOOLING = [{"type": "function", "config": {"tools": [{"name": "get_current_time"}]}}]
PNG = b"\x89PNG\r\n\x1a\n\0pixels"


@pytest.mark.parametrize("stream", [True, False])
async def test_inputs_follow_the_role_unchanged(harness, protocol, stream):
    assistant_message = Message(role="assistant", text="mine")
    response = await harness.call_model(
        "one", assistant_message, "two", role="Be brief.", params={"stream": stream}
    )
    [call] = harness.model.calls
    assert (call.protocol, call.system) == (protocol, "Be brief.")
    assert call.turns == [("user", "one"), ("assistant", "mine"), ("user", "two")]
    assert response.text == "Be brief.(one|mine|two)"
    assert (response.usage.input_tokens, response.usage.output_tokens) == (10, 5)


async def test_prompt_mode_sends_one_message_with_sources(harness):
    await harness.call_model(Message(text="a", source="X"), "b", input_mode=" Prompt")
    text = "=== INPUT FROM X (user) ===\n\na\n\n=== INPUT FROM UNKNOWN (user) ===\n\nb"
    assert harness.model.calls[0].turns == [("user", text)]


async def test_surrogate_pair_split_across_chunks_is_joined(harness):
    harness.model.script_replies("\ud83d\ude00")
    assert (await harness.call_model("x")).text == "😀"
    assert harness.model.calls[0].headers["Content-Type"] == "application/json"


async def test_lone_surrogate_in_a_tool_call_response_is_replaced(harness, protocol):
    lone_surrogate_text = "a \ud83d b"
    reasoning = (
        None if protocol == "gemini" else lone_surrogate_text
    )  # Gemini's is a signature in base64
    harness.model.script_replies(
        ModelReply(
            lone_surrogate_text,
            calls=[("get_current_time", {"x": lone_surrogate_text})],
            reasoning=reasoning,
        )
    )
    response = await harness.call_model("x", tooling=TIME_TOOLING)
    assert response.text == "a \ufffd b"
    assert [tool_call.name for tool_call in response.tool_calls] == [
        "get_current_time"
    ] and response.transcript


async def test_cancelling_closes_the_stream(harness, protocol):
    context, cancelled = harness.create_context(), threading.Event()
    harness.model.script_replies(ModelReply("abcdef", on_half_streamed=cancelled.wait))
    task = asyncio.ensure_future(harness.call_model("x", context=context))
    await wait_until(lambda: context.streamed_text)
    task.cancel()
    await asyncio.wait([task])
    list_connections = psutil.Process().net_connections
    await wait_until(
        lambda: (
            not any(
                connection.raddr[1:] == (harness.model.server_port,)
                for connection in list_connections()
            )
        )
    )
    cancelled.set()
    assert task.cancelled()


async def test_no_inputs_is_one_empty_message(harness):
    await harness.call_model()
    assert harness.model.calls[0].body["messages"] == [{"role": "user", "content": ""}]


async def test_engine_options_are_not_sent(harness):
    params = {"protocol": "chat", "tool_loop_limit": 3, "timeout": 9, "top_p": 0.5}
    await harness.call_model("x", params={**params, "extra_body": {"top_k": 4}})
    assert harness.model.paths == ["/v1/chat/completions"]
    body = harness.model.calls[0].body
    assert not {"protocol", "tool_loop_limit", "timeout", "extra_body"} & set(body)
    assert (body["top_p"], body["top_k"], body["temperature"]) == (0.5, 4, 0.7)


async def test_max_tokens_reaches_every_protocol(harness, protocol):
    await harness.call_model("x", params={"max_tokens": 77})
    body = harness.model.calls[0].body
    key = {"chat": "max_tokens", "responses": "max_output_tokens", "gemini": "maxOutputTokens"}
    assert body.get("generationConfig", body)[key[protocol]] == 77


async def test_missing_responses_route_is_probed_once(harness):
    await asyncio.gather(*(harness.call_model("x") for _ in range(8)))
    await harness.call_model("later")
    assert harness.model.paths.count("/v1/responses") == 1
    assert len(harness.model.calls) == 9


async def test_slow_probe_does_not_block_other_calls(harness):
    barrier = threading.Barrier(2, timeout=30)
    harness.model.responses = True
    harness.model.reply = lambda call: str(barrier.wait())
    replies = await asyncio.gather(harness.call_model("a"), harness.call_model("b"))
    assert {response.text for response in replies} == {"0", "1"}


async def test_chat_only_params_select_the_chat_protocol(harness):
    harness.model.responses = True
    await harness.call_model("x", params={"stop": ["END"]})
    assert harness.model.paths == ["/v1/chat/completions"]


async def test_rejected_default_temperature_is_omitted_from_later_requests(harness):
    error_reply = ModelReply("Unsupported parameter: 'temperature'", status=400)
    harness.model.reply = lambda call: error_reply if "temperature" in call.body else "fine"
    assert [(await harness.call_model("x")).text for _ in range(2)] == ["fine", "fine"]
    assert len(harness.model.calls) == 3


async def test_max_tokens_is_renamed_after_the_server_rejects_it(harness):
    error_reply = ModelReply(
        "'max_tokens' is not supported. Use 'max_completion_tokens'.", status=400
    )
    harness.model.reply = lambda call: error_reply if "max_tokens" in call.body else "fine"
    await harness.call_model("x", params={"max_tokens": 5})
    assert harness.model.calls[-1].body["max_completion_tokens"] == 5


async def test_key_and_address_come_from_the_runs_environment(harness):
    harness.environment = {"OPENAI_API_KEY": "sk-of-this-run", "OPENAI_BASE_URL": harness.model.url}
    await harness.call_model("x", base_url=None)
    assert harness.model.calls[0].headers["Authorization"] == "Bearer sk-of-this-run"


async def test_provider_override_drops_the_original_key_and_params(harness):
    with FakeModel() as local_model:
        harness.run_options = {
            "overrides": ModelOverrides(provider="openai", model="m", base_url=local_model.url)
        }
        params = {"temperature": 0.1, "aspect_ratio": "1:1"}
        await harness.call_model("x", provider="gemini", api_key="google-key", params=params)
    [call] = local_model.calls
    assert (call.body["model"], call.body["temperature"]) == ("m", 0.1)
    assert "aspect_ratio" not in call.body
    assert "google-key" not in str(call.headers)
    assert not harness.model.paths


async def test_streamed_text_is_reset_on_retry(harness, protocol):
    context, stream_released = harness.create_context(), threading.Event()
    harness.model.script_replies(
        ModelReply("lost text", truncates_stream=True),
        ModelReply("abcdef", on_half_streamed=stream_released.wait),
    )
    task = asyncio.ensure_future(harness.call_model("x", context=context))
    await wait_until(lambda: context.streamed_text == "abc")
    stream_released.set()
    assert ((await task).text, context.streamed_text) == ("abcdef", "abcdef")


@pytest.mark.parametrize(
    ("finish", "failure_kind"), [("length", "cut"), ("content_filter", "refused")]
)
async def test_finish_reason_sets_failure_kind_and_discards_tool_calls(
    harness, protocol, finish, failure_kind
):
    harness.model.script_replies(
        ModelReply("half", finish=finish, calls=[("get_current_time", {})])
    )
    response = await harness.call_model("x", tooling=TIME_TOOLING)
    assert (response.failure_kind, response.tool_calls, response.usage.calls) == (
        failure_kind,
        (),
        1,
    )


async def test_response_at_the_token_limit_is_truncated_regardless_of_status(harness):
    harness.model.responses = True
    harness.model.script_replies(ModelReply("The capital of", tokens=(40, 3)))
    assert (await harness.call_model("x", params={"max_tokens": 3})).failure_kind == "cut"


async def test_native_reasoning_is_replayed_only_to_the_same_model(harness, protocol):
    reasoning = b64encode(b"my reasoning").decode()
    harness.model.script_replies(
        ModelReply(calls=[("get_current_time", {})], reasoning=reasoning), "done"
    )
    agent = harness.build_agent(tooling=TIME_TOOLING)
    call_input = await harness.build_call_input(agent, "x")
    response = await call_model(harness.create_context(), agent, call_input)
    detail = TurnMetadata(call_id=response.tool_calls[0].id, tool="get_current_time")
    result = Message(role="tool", text="noon", metadata=detail.model_dump(mode="json"))
    call_input = replace(
        call_input, transcript=MessageBundle(previous_page=response.transcript, recent=(result,))
    )
    await call_model(harness.create_context(), agent, call_input)
    await call_model(harness.create_context(), replace(agent, name="other"), call_input)
    _, same_model_call, other_model_call = harness.model.calls
    assert same_model_call.results == other_model_call.results == ["noon"]
    assert reasoning in json.dumps(same_model_call.body)
    assert reasoning not in json.dumps(other_model_call.body)


async def test_attachments_reach_the_model(harness, protocol):
    store = harness.create_context().store
    files = {"a.png": PNG, "b.pdf": b"%PDF-1.7", "c.yaml": b"k: v", "d.zip": b"PK\0\0"}
    files["e.txt"] = b"z" * 200_001
    attachments = [await store.put_attachment(name, data) for name, data in files.items()]
    await harness.call_model(Message(text="look", attachments=tuple(attachments)))
    [call] = harness.model.calls
    request_json = json.dumps(call.body)
    assert [b64encode(data).decode() in request_json for data in files.values()] == [1, 1, 0, 0, 0]
    assert "c.yaml]\nk: v" in call.texts[0]
    assert "200,000 of 200,001 characters" in call.texts[0]
    assert attachments[3].path in call.texts[0]


async def test_a_generated_image_becomes_an_attachment(harness, protocol):
    harness.model.script_replies(ModelReply("here", image=PNG))
    [image] = (await harness.call_model("draw")).attachments
    assert (image.mime_type, await harness.create_context().store.get(image.content)) == (
        "image/png",
        PNG,
    )


async def test_cost_comes_from_the_price_list_or_the_agent(harness):
    harness.model.script_replies(ModelReply("x", tokens=(1_000, 100)))
    listed_usage = (await harness.call_model("x", name="gpt-4o")).usage
    configured_usage = (await harness.call_model("x", price={"input": 1, "output": 20})).usage
    unpriced_usage = (await harness.call_model("x")).usage
    assert (listed_usage.cost, configured_usage.cost, unpriced_usage.cost) == pytest.approx(
        (0.0035, 0.003, 0)
    )
    assert (
        listed_usage.unpriced_calls,
        configured_usage.unpriced_calls,
        unpriced_usage.unpriced_calls,
    ) == (0, 0, 1)


async def test_secret_in_the_role_is_recorded_as_its_reference(harness):
    harness.environment = {"SITE_TOKEN": "tok-123456789"}
    response = await harness.call_model("${secret:SITE_TOKEN}", role="Use ${secret:SITE_TOKEN}")
    [call] = harness.model.calls
    assert (call.system, call.texts) == ("Use tok-123456789", ["${secret:SITE_TOKEN}"])
    assert "tok-123456789" not in response.text
