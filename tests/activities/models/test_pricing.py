"""The cost of a call uses everything that the server reports."""

import genai_prices
import pytest

from perdure.activities.models.pricing import ModelPricing
from perdure.activities.models.providers.base import UsageReport
from perdure.activities.models.providers.openai import chat
from support import model_formats
from support.model import ModelReply
from support.raw_server import RawResponse, RawServer

MODEL = "gpt-6-luna"
TOTALS = {"input_tokens": 100_000, "output_tokens": 1000}


def calculate_price(model, service_tier="default", **counts):
    usage, context = genai_prices.Usage(**counts), {"service_tier": service_tier}
    price = genai_prices.calc_price(usage, model, price_context=context)
    return pytest.approx(float(price.total_price))


async def get_cost(harness, protocol, fields, model=MODEL, stream=False):
    body = getattr(model_formats, protocol.title()).whole(ModelReply("fine"), 1) | fields
    if stream and protocol == "responses":
        body = {"type": "response.completed", "response": body}
    elif stream and protocol == "chat":
        body["choices"][0]["delta"] = body["choices"][0].pop("message")
    provider = "gemini" if protocol == "gemini" else "openai"
    params = {"stream": stream} | ({} if protocol == "gemini" else {"protocol": protocol})
    with RawServer(RawResponse([body] if stream else body)) as server:
        response = await harness.call_model(
            "x", provider=provider, name=model, base_url=server.url, params=params
        )
    return response.usage.cost


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("service_tier", ["default", "flex", "priority"])
@pytest.mark.parametrize("protocol", ["chat", "responses"])
async def test_cost_uses_cache_writes_service_tier_and_reported_model(
    harness, protocol, service_tier, stream
):
    input_key, output_key = (
        TOTALS if protocol == "responses" else ("prompt_tokens", "completion_tokens")
    )
    details = {"cached_tokens": 20_000, "cache_write_tokens": 50_000}
    usage = {input_key: 100_000, output_key: 1000, f"{input_key}_details": details}
    fields = {"usage": usage, "service_tier": service_tier, "model": MODEL}
    assert await get_cost(harness, protocol, fields, "my-deployment", stream) == calculate_price(
        MODEL, service_tier, **TOTALS, cache_read_tokens=20_000, cache_write_tokens=50_000
    )


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("protocol", ["gemini", "chat"])
async def test_cost_includes_image_tokens(harness, protocol, stream):
    details = [{"modality": "IMAGE", "tokenCount": 1290}]
    gemini_usage = {
        "promptTokenCount": 10,
        "candidatesTokenCount": 1290,
        "candidatesTokensDetails": details,
    }
    chat_usage = {
        "prompt_tokens": 10,
        "completion_tokens": 1290,
        "completion_tokens_details": {"image_tokens": 1290},
    }
    fields = {"usageMetadata": gemini_usage} if protocol == "gemini" else {"usage": chat_usage}
    cost = await get_cost(harness, protocol, fields, "gemini-2.5-flash-image", stream)
    assert cost == pytest.approx(0.038703)


async def test_cost_includes_hosted_web_searches(harness):
    output = model_formats.Responses.whole(ModelReply("fine"), 1)["output"]
    searches = [
        {"type": "web_search_call", "action": {"type": action}}
        for action in ("search", "open_page")
    ]
    cost = await get_cost(harness, "responses", {"usage": TOTALS, "output": searches + output})
    assert cost == calculate_price(MODEL, **TOTALS, web_searches=1)


@pytest.mark.parametrize(
    "details", [None, {"cache_write_tokens": 10**6}, {"cache_write_tokens": -1}]
)
async def test_invalid_details_fall_back_to_the_totals(harness, details):
    fields = {"usage": TOTALS | {"input_tokens_details": details}}
    assert await get_cost(harness, "responses", fields) == calculate_price(MODEL, **TOTALS)


def test_the_vendors_extractor_counts_reasoning_outside_the_output():
    details = {"reasoning_tokens": 900}
    usage = {"prompt_tokens": 10, "completion_tokens": 100, "completion_tokens_details": details}
    pricing = ModelPricing("grok-4", "https://api.x.ai/v1", None)
    cost = pricing.compute_cost(10, 100, report=UsageReport(chat.USAGE_FORMAT, usage))
    assert cost == calculate_price("grok-4", input_tokens=10, output_tokens=1000)
