"""Headers that OpenAI's SDK reads from the process environment follow the default key's rule."""

import pytest

from perdure.activities.models.embeddings import request_embeddings
from perdure.errors import StepError
from perdure.graph.config.memory import EmbeddingConfig
from support.raw_server import RawResponse, RawServer

EXPECTED_HEADERS = {
    "OpenAI-Organization": "org-private",
    "OpenAI-Project": "project-private",
    "X-Gateway-Key": "gateway-private",
}
FORBIDDEN = RawResponse({"error": {"message": "forbidden"}}, 403)


@pytest.fixture(autouse=True)
def process_environment(monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-private")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "project-private")
    monkeypatch.setenv(
        "OPENAI_CUSTOM_HEADERS", "X-Gateway-Key: gateway-private\nAuthorization: Bearer private"
    )


@pytest.fixture(params=["chat", "responses", "embeddings"])
def send_request(request, harness):
    """Return a function that sends one request that the server rejects."""

    async def send(base_url):
        with pytest.raises(StepError, match="forbidden"):
            if request.param == "embeddings":
                config = EmbeddingConfig(
                    provider="openai", model="tiny", base_url=base_url, api_key="own-key"
                )
                await request_embeddings(harness.create_context(), config, [["text"]])
            else:
                params = {"protocol": request.param}
                await harness.call_model(
                    "text", base_url=base_url, api_key="own-key", params=params
                )

    return send


async def test_a_configured_address_receives_the_headers(harness, send_request):
    with RawServer(FORBIDDEN) as server:
        harness.environment = {"OPENAI_BASE_URL": server.url}
        await send_request(server.url)
    [headers] = server.request_headers
    assert {name: headers[name] for name in EXPECTED_HEADERS} == EXPECTED_HEADERS


async def test_another_address_receives_only_its_own_key(send_request):
    with RawServer(FORBIDDEN) as server:
        await send_request(server.url)
    [headers] = server.request_headers
    assert "private" not in str(headers)
    assert headers.get_all("Authorization") == ["Bearer own-key"]


async def test_a_redirect_to_another_origin_drops_the_headers(harness, send_request):
    with (
        RawServer(FORBIDDEN) as target,
        RawServer(RawResponse({}, 307, [("Location", target.url)])) as server,
    ):
        harness.environment = {"OPENAI_BASE_URL": server.url}
        await send_request(server.url)
    assert "gateway-private" in str(server.request_headers[0])
    assert "private" not in str(target.request_headers[0])


async def test_an_agent_can_send_its_own_organization_header(harness):
    await harness.call_model("text", params={"extra_headers": {"OpenAI-Organization": "org-own"}})
    assert harness.model.calls[0].headers.get_all("OpenAI-Organization") == ["org-own"]
