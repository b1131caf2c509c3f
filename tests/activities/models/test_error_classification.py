"""Error bodies in the shapes that providers send, with an error status and inside HTTP 200."""

import pytest

from perdure.activities.models.error_classification import get_retry_after_seconds
from perdure.activities.models.providers.base import ModelError
from perdure.errors import StepError
from support.model import ModelReply
from support.model_formats import Chat
from support.raw_server import RawResponse, RawServer

pytestmark = pytest.mark.slow


async def get_failure(harness, protocol, response, **params):
    """Return the StepError message and the request count."""
    if protocol != "gemini":
        params["protocol"] = protocol
    with RawServer(response) as server, pytest.raises(StepError) as raised:
        await harness.call_model("x", base_url=server.url, api_key="key", params=params)
    return str(raised.value), len(server.request_headers)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("error", "expected_text", "expected_count"),
    [
        ({"type": "overloaded_error"}, "failed to answer", 5),
        ({"type": "new_error", "code": "new_code", "message": "m"}, "new_code, new_error", 5),
        ({"code": 529, "message": "m"}, "failed to answer", 5),
        ({"code": 1302, "message": "m"}, "failed to answer", 5),
        ({"status": "UNAVAILABLE", "message": "m"}, "failed to answer", 5),
        ("upstream closed", "upstream closed", 5),
        ({"type": "invalid_request_error", "code": "server_error"}, "failed to answer", 5),
        ({"type": "invalid_request_error", "code": "new_code"}, "refused the request", 1),
        ({"type": "server_error", "code": "context_length_exceeded"}, "refused the request", 1),
        ({"code": "400", "message": "m"}, "refused the request", 1),
        ({"type": "authentication_error"}, "refused the API key", 1),
        ({"type": "insufficient_quota", "code": 429}, "no credit", 1),
        ({"code": "model_not_found"}, "has no model", 1),
        ({"type": "rate_limit_error", "message": "Try again in 2h5m."}, "limiting requests", 1),
    ],
)
async def test_error_inside_http_200_is_classified(
    harness, protocol, stream, error, expected_text, expected_count
):
    body = [{"error": error}] if stream else {"error": error}
    message, request_count = await get_failure(harness, protocol, RawResponse(body), stream=stream)
    assert expected_text in message
    assert "HTTP" not in message
    assert request_count == expected_count


@pytest.mark.parametrize(
    ("event", "expected_count"),
    [
        ({"type": "error", "code": None, "message": "m"}, 5),
        ({"type": "error", "code": "invalid_prompt", "message": "m"}, 1),
        ({"type": "response.failed", "response": {"error": {"code": "new", "message": "m"}}}, 5),
        ({"type": "response.failed", "response": {"error": {"code": "insufficient_quota"}}}, 1),
    ],
)
async def test_responses_error_events(harness, event, expected_count):
    _, request_count = await get_failure(harness, "responses", RawResponse([event]))
    assert request_count == expected_count


@pytest.mark.parametrize(
    ("status", "error", "expected_text"),
    [
        (429, {"type": "insufficient_quota", "code": None}, "no credit"),
        (429, {"code": "credit_balance_exhausted"}, "no credit"),
        (429, {"code": "organization_spend_limit_exceeded"}, "no credit"),
        (429, {"type": "rate_limit_error", "code": "project_spend_limit_exceeded"}, "no credit"),
        (400, {"message": "Your credit balance is too low to use the model."}, "no credit"),
        (404, {"code": "DeploymentNotFound", "message": "Does not exist."}, "has no model 'tiny'"),
        (429, {"message": "Rate limit reached. Please try again in 7m12.5s."}, "limiting requests"),
    ],
)
async def test_permanent_error_pauses_after_one_request(
    harness, protocol, status, error, expected_text
):
    response = RawResponse({"error": {"message": "m", **error}}, status)
    message, request_count = await get_failure(harness, protocol, response)
    assert expected_text in message
    assert request_count == 1


@pytest.mark.parametrize(
    ("message", "expected_seconds"),
    [
        ("Limit 30000, Used 28000. Please try again in 11.054s. Visit", 11.054),
        ("Please try again in 120ms.", 0.12),
        ("Please try again in 1m30.5s. Need more tokens?", 90.5),
        ("Please retry after 20 seconds.", 20),
        ("Please retry in 34.07s.", 34.07),
        ("Wait 2 minutes and 5 seconds before retrying", 125),
        ("Try again in a minute", 60),
        ("Limit: 3 requests in 60s. Try again later.", 0),
        ("Try again in 3 steps", 0),
    ],
)
def test_retry_delay_is_parsed_from_the_message(message, expected_seconds):
    assert get_retry_after_seconds(ModelError(message, 429)) == pytest.approx(expected_seconds)


def test_retry_after_takes_precedence_over_the_message():
    assert get_retry_after_seconds(ModelError("try again in 9s", 429, {"retry-after": "2"})) == 2


async def test_a_missing_route_reported_with_http_200_selects_chat(harness):
    missing_route = RawResponse({"error": "Unexpected endpoint or method. (POST /v1/responses)"})
    with RawServer(missing_route, RawResponse(Chat.whole(ModelReply("fine"), 1))) as server:
        assert (await harness.call_model("x", base_url=server.url)).text == "fine"
