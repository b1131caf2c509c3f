"""The hand-written baseline: `Scenario.execute` as a workflow with one activity per call."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import asdict
from typing import Any

from temporalio import activity, workflow

from benchmarks.functions.function_calling import records
from benchmarks.implementations.calls import request_completion
from benchmarks.implementations.temporal import EXECUTION_TIMEOUT, start_baseline_worker
from benchmarks.replies import AgentSpec, Message
from benchmarks.runner import BenchmarkEnvironment, ScenarioRunner
from benchmarks.scenarios import Scenario, StepExecutor


@activity.defn
async def complete_chat(messages: list[Message]) -> Message:
    return await request_completion(messages)


@activity.defn
async def get_record(key: int) -> str:
    return await records.get_record(key)


class _ActivityExecutor(StepExecutor):
    async def complete_chat(self, messages: list[Message]) -> Message:
        return await workflow.execute_activity(
            complete_chat, messages, start_to_close_timeout=EXECUTION_TIMEOUT
        )

    async def get_record(self, key: int) -> str:
        return await workflow.execute_activity(
            get_record, key, start_to_close_timeout=EXECUTION_TIMEOUT
        )


class _ChildWorkflowExecutor(_ActivityExecutor):
    async def run_unit(self, agent: AgentSpec, *texts: str) -> str:
        return await workflow.execute_child_workflow(UnitWorkflow.run, args=[agent, texts])


@workflow.defn
class UnitWorkflow:
    @workflow.run
    async def run(self, agent: AgentSpec, texts: list[str]) -> str:
        return await _ActivityExecutor().call_agent(agent, *texts)


@workflow.defn
class ScenarioWorkflow:
    @workflow.run
    async def run(self, class_name: str, fields: dict[str, Any], use_child_workflows: bool) -> str:
        return await Scenario.subclasses_by_name[class_name](**fields).execute(
            _ChildWorkflowExecutor() if use_child_workflows else _ActivityExecutor()
        )


@asynccontextmanager
async def _open_runner(
    environment: BenchmarkEnvironment, use_child_workflows: bool
) -> AsyncIterator[ScenarioRunner]:
    async with start_baseline_worker(
        environment,
        workflows=[ScenarioWorkflow, UnitWorkflow],
        activities=[complete_chat, get_record],
    ) as execute_workflow:
        yield lambda scenario: execute_workflow(
            ScenarioWorkflow.run, type(scenario).__name__, asdict(scenario), use_child_workflows
        )


def open_activity_runner(
    environment: BenchmarkEnvironment,
) -> AbstractAsyncContextManager[ScenarioRunner]:
    return _open_runner(environment, use_child_workflows=False)


def open_child_workflow_runner(
    environment: BenchmarkEnvironment,
) -> AbstractAsyncContextManager[ScenarioRunner]:
    return _open_runner(environment, use_child_workflows=True)
