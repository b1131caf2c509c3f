"""Output limits, first budgets and usage totals, compared with the requests at the server."""

import asyncio
import threading

import pytest

from perdure.activities.models.pricing import ModelPricing
from support.graphs import agent, chain, map_graph, subgraph
from support.memory_services import MemoryServices
from support.model import ModelReply
from support.project import wait_until

FAST_RETRY = {"max_attempts": 2, "min_wait_seconds": 0.01, "max_wait_seconds": 0.01}


def generate_long_reply(call):
    output_tokens = min(call.body.get("max_tokens", 16_000), 16_000)
    finish = "stop" if output_tokens == 16_000 else "length"
    return ModelReply("text", finish=finish, tokens=(10, output_tokens))


async def test_truncation_at_the_reserved_limit_repeats_the_call(run_graph, model):
    model.reply = generate_long_reply
    _, state = await run_graph(chain(agent("A")), budget="tokens=100k")
    assert [call.body["max_tokens"] for call in model.calls] == [4096, 16_384]
    assert (state.status, state.usage.output_tokens) == ("completed", 20_096)


async def test_long_replies_stay_within_a_token_budget(run_graph, model):
    model.reply = generate_long_reply
    _, state = await run_graph(map_graph(agent("A")), "a b c d e f", budget="tokens=50k")
    used_tokens = sum(sum(generate_long_reply(call).tokens) for call in model.calls)
    assert state.status == "paused" and 30_000 < used_tokens <= 50_000


async def test_limit_above_the_model_maximum_is_omitted(run_graph, model):
    model.script_replies(ModelReply("max_tokens is too large: 4096", status=400), "ok")
    _, state = await run_graph(chain(agent("A")), budget="tokens=100k")
    assert state.output == "ok" and "max_tokens" not in model.calls[1].body


async def test_first_budget_counts_running_descendants(run_graph, project, client, model):
    release = threading.Event()
    model.reply = lambda call: "ok" if len(model.calls) != 3 or release.wait(60) else "timeout"
    inner = subgraph("Inner", chain(*map(agent, "BCDEFG")))
    run = await client.start(
        project.write_file(chain(subgraph("Outer", chain(agent("A"), inner)))), "task"
    )
    await wait_until(lambda: len(model.calls) == 3)
    await run.resume(budget="calls=5")
    release.set()
    state = await run.result()
    assert (state.status, state.usage.calls, len(model.calls)) == ("paused", 5, 5)


async def test_usage_counts_failed_and_retried_requests(run_graph, model):
    truncated_reply = ModelReply("text", truncates_stream=True)
    model.script_replies(truncated_reply, truncated_reply, ModelReply(status=503), "ok")
    run, state = await run_graph(chain(agent("A", retry=FAST_RETRY)), prices={"m": (1, 1)})
    assert (state.status, state.usage.calls, state.usage.unpriced_calls) == ("paused", 2, 2)
    await run.resume()
    usage = (await run.result()).usage
    assert (len(model.calls), usage.calls, usage.unpriced_calls) == (4, 4, 2)


async def test_usage_counts_a_cancelled_request(project, client, model):
    release = threading.Event()
    model.reply = lambda call: str(release.wait(60))
    run = await client.start(project.write_file(chain(agent("A"))), "task", prices={"m": (1, 1)})
    await wait_until(lambda: model.calls)
    usage = (await asyncio.wait_for(run.cancel(), 50)).usage
    release.set()
    assert (usage.calls, usage.unpriced_calls) == (1, 1)


async def test_embeddings_count_against_the_budget(run_graph, project):
    paragraphs = (f"Paragraph {index}. " + "word " * 80 for index in range(200))
    project.write_file("\n\n".join(paragraphs), "notes.txt")
    with MemoryServices() as services:
        embedding = {"provider": "openai", "model": "text-embedding-3-small", "api_key": "unused"}
        embedding["base_url"] = f"{services.url}/v1"
        config = {"embedding": embedding, "file_sources": [{"path": "notes.txt"}]}
        definition = chain(agent("A", memories=[{"name": "notes"}]))
        definition["graph"]["memory"] = [{"name": "notes", "type": "file", "config": config}]
        run, state = await run_graph(definition, budget="tokens=2000")
        assert state.status == "paused" and "budget" in state.error
        assert (services.embedded_texts, state.usage.calls) == (["task"], 1)
        await run.resume(budget="tokens=1m")
        state = await run.result()
        assert (state.status, state.usage.calls) == ("completed", len(services.requests) + 1)
        assert state.usage.input_tokens > 10_000 and state.usage.cost > 0


def test_reservation_uses_the_image_output_price():
    pricing = ModelPricing("gemini-2.5-flash-image", "http://127.0.0.1:1", None)
    assert pricing.compute_max_cost(0, 1000, None) == pytest.approx(0.03)
