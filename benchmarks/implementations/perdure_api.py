"""Perdure through its Python API, with default settings. Loading the file is part of the time."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.expected_results import require_result
from benchmarks.runner import BenchmarkEnvironment, ScenarioRunner
from benchmarks.scenarios import Loop, Scenario
from perdure import RunState


@asynccontextmanager
async def open_runner(environment: BenchmarkEnvironment) -> AsyncIterator[ScenarioRunner]:
    async def run_scenario(scenario: Scenario) -> str:
        run = await environment.client.start(
            environment.project.get_graph_file(scenario), scenario.build_task()
        )
        state = await run.result()
        if isinstance(scenario, Loop) and scenario.with_human_node and state.requests:
            await run.answer("Go on.")
            state = await run.result()
        return get_output(state)

    yield run_scenario


def get_output(state: RunState) -> str:
    require_result(
        state.status == "completed", f"expected status completed, got {state.status}: {state.error}"
    )
    return state.output or ""
