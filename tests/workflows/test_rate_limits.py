"""HTTP 429 responses and PERDURE_RATE_LIMITS."""

import asyncio
import threading
import time

from support.graphs import agent, chain, map_graph
from support.model import ModelReply
from support.project import wait_until

FIFTY_WORDS = " ".join(f"w{n}" for n in range(50))


async def test_http_429_throttles_a_map_without_failing_units(run_graph, model):
    semaphore, accepted_inputs = threading.Semaphore(2), []

    def reply(call):
        if not semaphore.acquire(blocking=False):
            return ModelReply(status=429)
        time.sleep(0.05)  # simulated latency, so that concurrent calls overlap
        accepted_inputs.append(call.texts[0])
        semaphore.release()
        return "ok"

    model.reply = reply
    retrying_agent = agent(
        "M", retry={"max_attempts": 2, "min_wait_seconds": 0.1, "max_wait_seconds": 0.2}
    )
    _, state = await run_graph(map_graph(retrying_agent, max_parallel=50, batch=50), FIFTY_WORDS)
    assert (state.status, sorted(accepted_inputs)) == ("completed", sorted(FIFTY_WORDS.split()))
    assert len(model.calls) > 50


async def test_runs_share_a_rate_limit_without_starving_a_small_run(project, client, model):
    call_times = []
    model.reply = lambda call: call_times.append(time.monotonic()) or "ok"
    model_name = project.directory.parent.name
    project.write_file(f"PERDURE_RATE_LIMITS={model_name}=5/s", ".env")
    large = map_graph(agent("Large", name=model_name), max_parallel=50, batch=50)
    large = await client.start(project.write_file(large), " ".join("x" * 30))
    await wait_until(lambda: model.calls)
    small = await client.start(project.write_file(chain(agent("Small", name=model_name))), "x")
    await asyncio.gather(large.result(), small.result())
    order = [call.system for call in model.calls]
    assert len(order) == 31 and order.index("Small") < 25
    assert call_times[-1] - call_times[0] > 4  # a lower bound: the burst size is 5 calls
