"""A provider's default key is sent only to its default or configured address."""

import pytest

from perdure.activities.models.endpoints import resolve_endpoint
from perdure.errors import StepError
from perdure.wire.run_config import ModelOverrides
from support.model import ModelReply
from support.raw_server import RawResponse, RawServer

KEYS = {"OPENAI_API_KEY": "default-key", "GEMINI_API_KEY": "default-key"}


async def test_an_agents_own_address_gets_only_its_own_headers(harness, protocol):
    harness.environment = KEYS
    await harness.call_model("x", params={"extra_headers": {"api-key": "own-key"}})
    [call] = harness.model.calls
    assert call.headers["api-key"] == "own-key"
    assert "Authorization" not in call.headers
    assert "default-key" not in str(call.headers)


async def test_an_agents_own_authorization_header_is_sent(harness):
    await harness.call_model("x", params={"extra_headers": {"authorization": "Token own"}})
    assert harness.model.calls[0].headers.get_all("Authorization") == ["Token own"]


@pytest.mark.parametrize("source", ["variable", "flag"])
async def test_a_configured_address_gets_the_default_key(harness, protocol, source):
    harness.environment = dict(KEYS)
    if source == "flag":
        harness.run_options = {"overrides": ModelOverrides(base_url=harness.model.url)}
    else:
        variable = "GOOGLE_GEMINI_BASE_URL" if protocol == "gemini" else "OPENAI_BASE_URL"
        harness.environment[variable] = harness.model.url + "/"
    await harness.call_model("x")
    assert "default-key" in str(harness.model.calls[0].headers)


@pytest.mark.parametrize(
    ("provider", "base_url", "expected_key"),
    [
        ("openai", "https://API.openai.com:443/v1/", "default-key"),
        ("openai", "http://api.openai.com/v1", None),
        ("openai", "https://api.openai.com.example/v1", None),
        ("openai", "https://gateway.example/openai", "default-key"),
        ("openai", "https://gateway.example/other", None),
        ("gemini", "https://gateway.example/openai", None),
    ],
)
def test_addresses_are_compared_as_urls(harness, provider, base_url, expected_key):
    harness.environment = KEYS | {"OPENAI_BASE_URL": "https://gateway.example/openai"}
    agent = harness.build_agent(provider=provider, base_url=base_url)
    assert resolve_endpoint(harness.create_context(), agent).api_key == expected_key


async def test_a_401_explains_why_the_default_key_was_not_sent(harness, protocol):
    harness.environment = KEYS
    harness.model.script_replies(ModelReply(status=401))
    with pytest.raises(StepError, match="API_KEY is not sent to a graph's own base_url"):
        await harness.call_model("x")


async def test_a_redirect_to_another_origin_does_not_carry_the_key(harness, protocol):
    with RawServer(RawResponse({"error": {"message": "m"}}, 403)) as target:
        redirect = RawResponse({}, 307, [("Location", target.url)])
        with RawServer(redirect) as server, pytest.raises(StepError):
            await harness.call_model("x", base_url=server.url, api_key="own-key")
    assert "own-key" in str(server.request_headers[0])
    assert "own-key" not in str(target.request_headers[0])
