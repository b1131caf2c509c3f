"""Workloads that measure inbox latency and recovery time after a crash."""

import asyncio
import os
import signal
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from temporalio.client import WorkflowHandle

from benchmarks.graphs import build_graph, build_node
from benchmarks.interfaces import FeatureCase, open_interface_clients
from benchmarks.report import ResultRow
from benchmarks.runner import BenchmarkConfig, BenchmarkEnvironment
from benchmarks.scenarios import Chain, Loop, Map, Scenario
from perdure.temporal.rpc import retry_transient_rpc
from perdure.workflows.runtime.limits import WORKFLOW_LIMITS

_START_BATCH_SIZE = 50


async def benchmark_inbox(config: BenchmarkConfig) -> AsyncIterator[ResultRow]:
    count = config.select_size(1000, _START_BATCH_SIZE)
    async with open_interface_clients(config) as clients:
        client, run_ids = clients.environment.client, []
        human_node = build_node("Ask", "human", choices=["approve"], approvers=["legal"])
        graph_file = clients.environment.project.write_graph(
            "ask", build_graph([human_node], [], ["Ask"], "Ask")
        )
        for _ in range(count // _START_BATCH_SIZE):
            runs = await asyncio.gather(
                *(client.start(graph_file, "May I?") for _ in range(_START_BATCH_SIZE))
            )
            run_ids += [(await run.result()).run_id for run in runs]
        while len(await client.inbox()) < count:  # Temporal visibility is eventually consistent
            await asyncio.sleep(0.5)
        arguments, python_call = ["inbox", "--person", "legal"], partial(client.inbox, "legal")
        case = FeatureCase(
            "`inbox`", "", run_ids, arguments, python_call, clients.create_get_call("inbox")
        )
        for interface, seconds in (await clients.time_case(case)).items():
            yield ResultRow(
                f"`inbox` ({interface}), {count:,} runs waiting", seconds, "The limit", 1, 1
            )


async def benchmark_recovery(config: BenchmarkConfig) -> AsyncIterator[ResultRow]:
    scenarios = {
        "in a model call": Chain(1, latency_seconds=30),
        "in a busy loop": Loop(20_000),
        "in a chain of 5,000": Chain(5000),
        "in a map of 10,000": Map(10_000),
    }
    for phase, scenario in scenarios.items():
        for killed_processes, kill_server in (("The worker", False), ("Worker and server", True)):
            async with config.open_environment() as environment:
                [seconds] = await config.measure_medians(
                    [partial(_time_recovery, environment, scenario, kill_server)]
                )
            yield ResultRow(f"{killed_processes} killed {phase}", seconds, "The limit", 5, 1)


async def _time_recovery(
    environment: BenchmarkEnvironment, scenario: Scenario, kill_server: bool
) -> float:
    """Time from worker replacement to the next model request and, for long runs, new work."""
    worker_pool, model, is_long_run = (
        environment.client._session.worker_pool,
        environment.config.model,
        scenario.count > 1,
    )
    assert worker_pool
    model.pop_request_stats()
    run = await environment.client.start(
        environment.project.get_graph_file(scenario), scenario.build_task()
    )
    handle = (await environment.client._session.get_temporal_client()).get_workflow_handle(run.id)
    await _wait_until(lambda: model.pop_request_stats().request_count)
    [worker_file] = worker_pool.list_worker_files()
    pid = int(worker_file.name.split("-")[1])
    await (_suspend_during_workflow_task(handle, pid) if is_long_run else asyncio.sleep(3))
    pending_ids = await _get_pending_ids(handle)
    os.kill(pid, signal.SIGKILL)
    if kill_server:
        os.kill(int((worker_pool.home.path / "temporal/database.lock").read_text()), signal.SIGKILL)
    await _wait_until(lambda: {*worker_pool.list_worker_files()} - {worker_file})
    start_time = time.perf_counter()
    model.pop_request_stats()
    await _wait_until(lambda: model.pop_request_stats().request_count)
    while is_long_run and await _get_pending_ids(handle) <= pending_ids:
        await asyncio.sleep(0.02)
    seconds = time.perf_counter() - start_time
    await run.cancel()
    return seconds


async def _get_pending_ids(run: WorkflowHandle[Any, Any]) -> set[str]:
    run_description = (await retry_transient_rpc(run.describe)).raw_description
    activity_ids = (activity.activity_id for activity in run_description.pending_activities)
    return {*activity_ids, *(child.workflow_id for child in run_description.pending_children)}


async def _suspend_during_workflow_task(run: WorkflowHandle[Any, Any], worker_pid: int) -> None:
    """Stop the worker while it holds the run's workflow task and the history is nearly full."""
    while True:
        if (await run.describe()).history_length > 0.9 * WORKFLOW_LIMITS.max_history_events:
            os.kill(worker_pid, signal.SIGSTOP)
            await asyncio.sleep(0.05)
            if (await run.describe()).raw_description.pending_workflow_task.HasField(
                "started_time"
            ):
                return
            os.kill(worker_pid, signal.SIGCONT)
        await asyncio.sleep(0.05)


async def _wait_until(predicate: Callable[[], object]) -> None:
    while not predicate():
        await asyncio.sleep(0.02)
