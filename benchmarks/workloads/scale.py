"""Workloads that measure how Perdure scales with input size."""

from collections.abc import AsyncIterator
from dataclasses import replace

from benchmarks.report import MeasurementFailure, ResultRow
from benchmarks.runner import PERDURE, BenchmarkConfig, BenchmarkEnvironment
from benchmarks.scenarios import Chain, Loop, Map, NestedLoops, Scenario


async def benchmark_big_map(config: BenchmarkConfig) -> AsyncIterator[ResultRow]:
    unit_count = config.select_size(1000, 20)
    async with replace(config, repeat=1).open_environment() as environment:
        [baseline_seconds] = await environment.time_implementations(Map(unit_count), PERDURE)
        seconds, peak_megabytes = await environment.measure_time_and_memory(Map(unit_count * 10))
    description = f"{unit_count * 10:,} units"
    yield ResultRow(description, seconds, f"Perdure, {unit_count:,} units", baseline_seconds, 12)
    yield ResultRow(
        f"{description}: peak worker memory", peak_megabytes, "The limit", 1000, 1, "MB"
    )


async def benchmark_big_graph(config: BenchmarkConfig) -> AsyncIterator[ResultRow]:
    node_count, round_count = config.select_size(500, 20), config.select_size(3, 2)
    async with replace(config, repeat=1).open_environment() as environment:
        [baseline_seconds] = await environment.time_implementations(Chain(node_count), PERDURE)
        [large_seconds] = await environment.time_implementations(Chain(node_count * 10), PERDURE)
        yield ResultRow(
            f"Load and run {node_count * 10:,} agents",
            large_seconds,
            f"Perdure, {node_count}",
            baseline_seconds,
            12,
        )
        [flat_seconds] = await environment.time_implementations(
            NestedLoops(round_count**6), PERDURE
        )
        [nested_seconds] = await environment.time_implementations(
            NestedLoops(round_count, depth=6), PERDURE
        )
        baseline_name = f"Perdure, one loop of {round_count**6}"
        yield ResultRow(
            f"Loops of {round_count} rounds, 6 deep",
            nested_seconds,
            baseline_name,
            flat_seconds,
            1.2,
        )
        deadlock_count = await _count_deadlocks(environment)
        outcome = (
            MeasurementFailure(f"{deadlock_count} workflow tasks reported a deadlock")
            if deadlock_count
            else 0
        )
        yield ResultRow("Deadlocks detected", outcome, unit="times")


async def _count_deadlocks(environment: BenchmarkEnvironment) -> int:
    temporal_client, deadlock_count = await environment.client._session.get_temporal_client(), 0
    async for execution in temporal_client.list_workflows():
        handle = temporal_client.get_workflow_handle(execution.id, run_id=execution.run_id)
        async for event in handle.fetch_history_events():
            deadlock_count += (
                "deadlock" in event.workflow_task_failed_event_attributes.failure.message
            )
    return deadlock_count


async def benchmark_sizes(config: BenchmarkConfig) -> AsyncIterator[ResultRow]:
    select_size = config.select_size
    reply_megabytes, call_count, max_parallel = (
        select_size(20, 3),
        select_size(100, 5),
        select_size(300, 30),
    )
    unit_count, step_count = select_size(10_000, 100), select_size(20_000, 100)
    scenarios: dict[str, Scenario] = {
        f"A {reply_megabytes} MB reply, read by a second agent": Chain(
            2, reply_bytes=reply_megabytes * 10**6
        ),
        f"{call_count} calls on an 800 KB context": Loop(
            call_count, task_bytes=800_000, keep_conversation=True
        ),
        f"{max_parallel} parallel units sharing 20 KB": Map(
            max_parallel, max_parallel=max_parallel, shared_bytes=20_000
        ),
        f"A map of {unit_count:,} units": Map(unit_count),
        f"A loop of {step_count:,} agent steps": Loop(step_count),
        "The same loop with a pending human request": Loop(step_count, with_human_node=True),
    }
    for description, scenario in scenarios.items():
        async with config.open_environment() as environment:
            seconds, peak_megabytes = await environment.measure_time_and_memory(scenario)
        yield ResultRow(description, seconds)
        yield ResultRow(f"{description}: peak worker memory", peak_megabytes, unit="MB")
