"""Workloads that compare complete Perdure runs with the baseline implementations."""

from collections.abc import AsyncIterator
from dataclasses import replace

from benchmarks.expected_results import ExpectedResult
from benchmarks.projects import get_directory_megabytes
from benchmarks.report import Measurement, ResultRow, scale_measurement
from benchmarks.runner import (
    CHATDEV,
    LANGGRAPH_DELTAS,
    LANGGRAPH_SQLITE,
    LANGGRAPH_SUBGRAPHS,
    LANGGRAPH_TEMPORAL,
    PERDURE,
    TEMPORAL_ACTIVITIES,
    TEMPORAL_CHILDREN,
    BenchmarkConfig,
    Implementation,
)
from benchmarks.scenarios import Branches, Chain, Loop, Map, RandomDag, Review, ToolTurns, Tree


async def benchmark_branches(config: BenchmarkConfig) -> AsyncIterator[ResultRow]:
    scenario = Branches(4, latency_seconds=config.select_size(2, 1))
    description = f"4 branches × 4 steps, one of {scenario.latency_seconds} s in each"
    async with config.open_environment() as environment:
        max_ratios = {CHATDEV: 1 / 3, LANGGRAPH_SQLITE: 1 / 3, LANGGRAPH_SUBGRAPHS: None}
        for row in await environment.compare_with_baselines(description, scenario, max_ratios):
            yield row


async def benchmark_dags(config: BenchmarkConfig) -> AsyncIterator[ResultRow]:
    seconds, node_count, leaf_count = (
        0.3 if config.quick else 1,
        config.select_size(40, 12),
        config.select_size(243, 27),
    )
    scenarios = {
        f"Random DAG {seed}, {node_count} agents": RandomDag(node_count, seconds, seed=seed)
        for seed in range(1, config.select_size(2, 1) + 1)
    }
    async with config.open_environment() as environment:
        for name, scenario in {
            **scenarios,
            f"Tree of {leaf_count} leaves": Tree(leaf_count, seconds),
        }.items():
            description = f"{name}, median latency {seconds} s"
            baselines = (CHATDEV, TEMPORAL_CHILDREN) if isinstance(scenario, Tree) else (CHATDEV,)
            rows = await environment.compare_with_baselines(
                description, scenario, dict.fromkeys(baselines)
            )
            critical_path_seconds = (await ExpectedResult.compute(scenario)).critical_path_seconds
            for row in (
                ResultRow(
                    description,
                    rows[0].perdure_result,
                    "The critical path",
                    critical_path_seconds,
                    1.15,
                ),
                *rows,
            ):
                yield row


async def benchmark_chain(config: BenchmarkConfig) -> AsyncIterator[ResultRow]:
    step_count, short_count, long_count = (
        config.select_size(200, 30),
        config.select_size(60, 10),
        config.select_size(600, 100),
    )
    async with config.open_environment() as environment:
        max_ratios = {TEMPORAL_ACTIVITIES: 1.25, LANGGRAPH_SQLITE: None, CHATDEV: None}
        for row in await environment.compare_with_baselines(
            f"A step of a chain of {step_count}", Chain(step_count), max_ratios
        ):
            perdure_result, baseline_result = (
                scale_measurement(row.perdure_result, 1000 / step_count),
                scale_measurement(row.baseline_result, 1000 / step_count),
            )
            yield replace(
                row, perdure_result=perdure_result, baseline_result=baseline_result, unit="ms"
            )
        measurements = await config.measure_medians(
            [
                await environment.create_trial(Chain(count), PERDURE)
                for count in (short_count, long_count)
            ]
        )
        short_result, perdure_result = (
            scale_measurement(seconds, 1000 / count)
            for seconds, count in zip(measurements, (short_count, long_count), strict=True)
        )
        yield ResultRow(
            f"A step of a chain of {long_count}",
            perdure_result,
            f"Perdure, {short_count} steps",
            short_result,
            1.2,
            "ms",
        )


async def benchmark_review(config: BenchmarkConfig) -> AsyncIterator[ResultRow]:
    scenario = Review(config.select_size(50, 8))
    description = f"{scenario.count} rounds of 2 agents and 4 control nodes"
    async with config.open_environment() as environment:
        max_ratios = {
            LANGGRAPH_TEMPORAL: 1 / 2,
            TEMPORAL_ACTIVITIES: None,
            LANGGRAPH_SQLITE: None,
            CHATDEV: None,
        }
        for row in await environment.compare_with_baselines(description, scenario, max_ratios):
            yield row


async def benchmark_tools(config: BenchmarkConfig) -> AsyncIterator[ResultRow]:
    scenario = ToolTurns(config.select_size(50, 8))
    description = f"{scenario.count} turns of 3 read-only calls"
    async with config.open_environment() as environment:
        for mode, parallel_calls in (("sequential", False), ("parallel", True)):
            variant = replace(scenario, parallel_calls=parallel_calls)
            for row in await environment.compare_with_baselines(
                f"{description}; baseline {mode}", variant, {TEMPORAL_ACTIVITIES: 1 / 2}
            ):
                yield row


async def benchmark_map(config: BenchmarkConfig) -> AsyncIterator[ResultRow]:
    scenario = Map(config.select_size(1000, 60))
    description = f"{scenario.count:,} units, {scenario.max_parallel} at a time"
    async with config.open_environment() as environment:
        for row in await environment.compare_with_baselines(
            description, scenario, {TEMPORAL_CHILDREN: 1.2, TEMPORAL_ACTIVITIES: None}
        ):
            yield row
        # ChatDev's file cannot have `batch`.
        [batched_seconds] = await environment.time_implementations(
            replace(scenario, batch=50), PERDURE
        )
        [baseline_result] = await environment.time_implementations(scenario, CHATDEV)
        yield ResultRow(
            f"{description}, `batch: 50`", batched_seconds, CHATDEV.name, baseline_result, 1
        )


async def benchmark_conversation(config: BenchmarkConfig) -> AsyncIterator[ResultRow]:
    scenario = Loop(config.select_size(500, 30), reply_bytes=4096, keep_conversation=True)
    description = f"{scenario.count} steps that each add 4 KB"

    async def measure_in_new_project(
        implementation: Implementation,
    ) -> tuple[Measurement, Measurement]:
        """Return the elapsed seconds and the megabytes on disk at the end of a single run."""
        if not config.is_enabled(implementation):
            return None, None
        async with replace(config, repeat=1).open_environment() as environment:
            [seconds] = await environment.time_implementations(scenario, implementation)
            directory = (
                environment.project.checkpoint_directory
                if implementation in (LANGGRAPH_SQLITE, LANGGRAPH_DELTAS)
                else environment.project.home
            )
            return seconds, get_directory_megabytes(directory) if isinstance(
                seconds, float
            ) else seconds

    seconds, stored_megabytes = await measure_in_new_project(PERDURE)
    yield ResultRow(
        f"{description}: home directory size", stored_megabytes, "The limit", 25, 1, "MB"
    )
    for baseline in (LANGGRAPH_SQLITE, LANGGRAPH_DELTAS, LANGGRAPH_TEMPORAL):
        baseline_seconds, baseline_megabytes = await measure_in_new_project(baseline)
        yield ResultRow(
            f"{description}: stored", stored_megabytes, baseline.name, baseline_megabytes, unit="MB"
        )
        yield ResultRow(description, seconds, baseline.name, baseline_seconds)


async def benchmark_concurrent(config: BenchmarkConfig) -> AsyncIterator[ResultRow]:
    run_count = config.select_size(100, 10)
    async with config.open_environment() as environment:
        description = f"{run_count} runs of 5 steps at once"
        for row in await environment.compare_with_baselines(
            description, Chain(5), {TEMPORAL_ACTIVITIES: 1.3}, concurrent_runs=run_count
        ):
            yield row
