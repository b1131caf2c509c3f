"""Which model errors are retried, and the messages of those that are not."""

import asyncio
import socket
import threading
import time

import pytest

from perdure.activities.models.endpoints import resolve_endpoint
from perdure.errors import StepError
from support.agent_harness import NO_WAIT
from support.model import ModelReply

pytestmark = pytest.mark.slow


async def test_retries_are_not_nested_and_honor_retry_after(harness, protocol):
    replies = [
        ModelReply(status=503),
        ModelReply(status=429, headers={"Retry-After": "0.3"}),
        "fine",
    ]
    request_times = []
    harness.model.reply = lambda call: (
        request_times.append(time.monotonic()) or replies[len(request_times) - 1]
    )
    response = await harness.call_model("x")
    assert (response.text, response.request_count, len(harness.model.calls)) == ("fine", 3, 3)
    assert request_times[2] - request_times[1] >= 0.3


@pytest.mark.parametrize(
    ("reply", "expected_message"),
    [
        (ModelReply("bad key", status=401), "refused the API key"),
        (ModelReply("The model `tiny` does not exist", status=404), "has no model 'tiny'.*--model"),
        (ModelReply("Unknown parameter: timeout", status=400), "refused the request"),
        (ModelReply(status=429, headers={"Retry-After": "86400"}), "is limiting requests"),
    ],
)
async def test_permanent_error_is_not_retried(harness, protocol, reply, expected_message):
    harness.model.script_replies(reply)
    with pytest.raises(StepError, match=expected_message):
        await harness.call_model("x", api_key="k")
    assert [call.protocol for call in harness.model.calls] == [protocol]


async def test_gemini_retry_delay_is_read_from_error_details(harness):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "9000s"}]
    harness.model.script_replies(ModelReply(status=429, details=details))
    with pytest.raises(StepError, match="is limiting requests"):
        await harness.call_model("x", provider="gemini")
    assert len(harness.model.calls) == 1


async def test_insufficient_quota_is_not_retried(harness):
    harness.model.script_replies(ModelReply(status=429, code="insufficient_quota"))
    with pytest.raises(StepError, match="no credit"):
        await harness.call_model("x")
    assert len(harness.model.calls) == 1


@pytest.mark.parametrize(
    ("status", "retry", "expected_count"),
    [
        (500, {}, 5),
        (500, {"max_attempts": 2}, 2),
        (500, {"enabled": False}, 1),
        (500, {"non_retry_exception_types": ["openai.APIStatusError"]}, 1),
        (500, {"retry_on_status_codes": [], "retry_on_exception_types": []}, 1),
        (403, {"retry_on_status_codes": [403]}, 5),
        (403, {"retry_on_exception_types": ["apierror"]}, 5),
        (403, {"retry_on_error_substrings": ["FAILURE"]}, 5),
    ],
)
async def test_retry_policy_determines_the_request_count(harness, status, retry, expected_count):
    harness.model.script_replies(ModelReply(status=status))
    with pytest.raises(StepError, match=f"HTTP {status}"):
        await harness.call_model("x", retry=NO_WAIT | retry)
    assert len(harness.model.calls) == expected_count


async def test_truncated_stream_is_an_error(harness, protocol):
    harness.model.script_replies(ModelReply("half of it", truncates_stream=True))
    with pytest.raises(StepError, match="ended before it was complete"):
        await harness.call_model("x")


async def test_timeout_does_not_change_the_protocol(harness):
    harness.model.responses, reply_released = True, threading.Event()
    harness.model.reply = lambda call: str(reply_released.wait())
    with pytest.raises(StepError, match="did not answer in time"):
        await harness.call_model("x", params={"timeout": 0.5}, retry={"enabled": False})
    reply_released.set()
    assert "/v1/chat/completions" not in harness.model.paths


async def test_a_forced_protocol_has_no_fallback(harness):
    with pytest.raises(StepError, match="forced protocol 'responses'"):
        await harness.call_model("x", params={"protocol": "responses"})
    assert harness.model.paths == ["/v1/responses"]


async def test_protocol_can_be_selected_by_environment_variable(harness):
    harness.model.responses = True
    harness.model.reply = lambda call: "fine" if call.protocol == "chat" else ModelReply(status=422)
    with pytest.raises(StepError, match="PERDURE_OPENAI_PROTOCOL=chat"):
        await harness.call_model("x")
    harness.environment = {"PERDURE_OPENAI_PROTOCOL": "chat"}
    assert (await harness.call_model("x")).text == "fine"


async def test_explicit_temperature_is_not_dropped(harness):
    harness.model.script_replies(ModelReply("Unsupported parameter: 'temperature'", status=400))
    with pytest.raises(StepError, match="temperature"):
        await harness.call_model("x", params={"temperature": 0.2})
    assert len(harness.model.calls) == 1


def test_missing_api_key_is_reported_before_any_request(harness):
    with pytest.raises(StepError, match="no API key for openai; export OPENAI_API_KEY"):
        resolve_endpoint(harness.create_context(), harness.build_agent(base_url=None))


async def test_invalid_base_url_is_reported(harness):
    with pytest.raises(StepError, match="usually ends in /v1"):
        await harness.call_model("x", base_url=harness.model.url.removesuffix("/v1"))
    with pytest.raises(StepError, match="is not a URL"):
        await harness.call_model("x", base_url=harness.model.url.removeprefix("http://"))


async def test_unreachable_server_is_reported_with_its_url(harness, protocol):
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistened_socket.getsockname()[1]}/v1"
        with pytest.raises(StepError, match=f"{url} cannot be reached .5 tries"):
            await harness.call_model("x", base_url=url)


@pytest.mark.parametrize("response_bytes", [b"", b"SSH-2.0-other\r\n"])
async def test_connection_error_is_retried_and_is_not_a_timeout(harness, response_bytes):
    async def close_connection(reader, writer):
        await reader.readuntil(b"}")
        writer.write(response_bytes)
        writer.close()

    async with await asyncio.start_server(close_connection, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        retry = NO_WAIT | {"non_retry_exception_types": ["APITimeoutError"]}
        with pytest.raises(StepError, match=r"cannot be reached \(5 tries"):
            await harness.call_model("x", base_url=url, retry=retry)


async def test_api_key_in_an_error_is_redacted(harness):
    harness.environment = {"OPENAI_API_KEY": "sk-very-secret"}
    harness.model.script_replies(ModelReply("Incorrect key: sk-very-secret", status=401))
    with pytest.raises(StepError, match=r"Incorrect key: \[redacted\]"):
        await harness.call_model("x")


async def test_trailing_newline_is_stripped_from_credentials(harness):
    harness.environment = {"OPENAI_API_KEY": "sk-very-secret\n", "TEAM": "the-team-secret\r\n"}
    harness.model.script_replies(ModelReply("Incorrect key: sk-very-secret.", status=401))
    with pytest.raises(StepError, match=r"Incorrect key: \[redacted\]"):
        await harness.call_model("x", params={"extra_headers": {"X-Team": "${secret:TEAM}"}})
    assert harness.model.calls[0].headers["X-Team"] == "the-team-secret"
