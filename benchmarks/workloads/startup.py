"""The workload that times CLI commands from process start to exit."""

import json
import time
from collections.abc import AsyncIterator
from functools import partial

from benchmarks.expected_results import ExpectedResult, require_result
from benchmarks.projects import PERDURE_COMMAND, TemporaryProject, create_temporary_project
from benchmarks.replies import DIGEST_PATTERN
from benchmarks.report import ResultRow
from benchmarks.runner import CHATDEV, BenchmarkConfig
from benchmarks.scenarios import Chain

_SCENARIO = Chain(1)


async def benchmark_startup(config: BenchmarkConfig) -> AsyncIterator[ResultRow]:
    expected = await ExpectedResult.compute(_SCENARIO)

    async def time_cold_start() -> float:
        with create_temporary_project() as project:
            return await config.time_runs(expected, partial(_run_perdure, project))

    async def time_chatdev() -> float:
        with create_temporary_project() as project:
            return await config.time_runs(expected, partial(_run_chatdev, config, project))

    trials = [time_cold_start, time_chatdev if config.is_enabled(CHATDEV) else None]
    await config.measure_medians(trials, repeat=1)  # warm the bytecode caches
    perdure_result, baseline_result = await config.measure_medians(trials)
    baseline_name = "ChatDev, the one-agent run"
    yield ResultRow(
        "One agent in a new home, server start included",
        perdure_result,
        baseline_name,
        baseline_result,
        1,
    )
    async with config.open_environment("serve", "--port", "0") as environment:
        project = environment.project
        await _run_perdure(project)
        warm_seconds, help_seconds, validate_seconds = await config.measure_medians(
            [
                partial(config.time_runs, expected, partial(_run_perdure, project)),
                partial(_time_command, project, "Usage", "--help"),
                partial(
                    _time_command, project, "valid", "validate", project.get_graph_file(_SCENARIO)
                ),
            ]
        )
    yield ResultRow(
        "One agent with `serve` running", warm_seconds, baseline_name, baseline_result, 1 / 2
    )
    yield ResultRow("`--help`", help_seconds, baseline_name, baseline_result, 1 / 4)
    yield ResultRow("`validate`", validate_seconds, baseline_name, baseline_result, 1 / 4)


async def _run_perdure(project: TemporaryProject) -> str:
    stdout = await project.run_command(
        [
            *PERDURE_COMMAND,
            "run",
            project.get_graph_file(_SCENARIO),
            "--task",
            _SCENARIO.build_task(),
            "--json",
        ]
    )
    return json.loads(stdout)["output"]


async def _run_chatdev(config: BenchmarkConfig, project: TemporaryProject) -> str:
    assert config.chatdev
    command = [
        config.chatdev_python,
        config.chatdev / "run.py",
        "--path",
        project.get_graph_file(_SCENARIO),
    ]
    await project.run_command(command, stdin=_SCENARIO.build_task())
    [outputs_file] = project.directory.glob(
        "WareHouse/*/node_outputs.yaml"
    )  # ChatDev does not print the output
    return DIGEST_PATTERN.findall(outputs_file.read_text())[-1]


async def _time_command(project: TemporaryProject, expected_text: str, *arguments: object) -> float:
    start_time = time.perf_counter()
    stdout = await project.run_command([*PERDURE_COMMAND, *arguments])
    require_result(
        expected_text in stdout, f"expected {expected_text!r} in stdout, got {stdout[:40]!r}"
    )
    return time.perf_counter() - start_time
