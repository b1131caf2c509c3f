"""LangGraph through Temporal's plugin, with an activity for each node."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from temporalio import workflow
from temporalio.langgraph import LangGraphPlugin, graph

from benchmarks.implementations import langgraph_graphs as graphs
from benchmarks.implementations.temporal import EXECUTION_TIMEOUT, start_baseline_worker
from benchmarks.runner import BenchmarkEnvironment, ScenarioRunner


@workflow.defn
class LangGraphWorkflow:
    @workflow.run
    async def run(self, graph_name: str, state: dict[str, Any]) -> str:
        return graphs.get_output(
            await graph(graph_name).compile().ainvoke(state, graphs.INVOKE_CONFIG)
        )


@asynccontextmanager
async def open_runner(environment: BenchmarkEnvironment) -> AsyncIterator[ScenarioRunner]:
    plugin = LangGraphPlugin(
        graphs={"Review": graphs.build_review_graph(), "Loop": graphs.build_conversation_graph()},
        default_activity_options={"start_to_close_timeout": EXECUTION_TIMEOUT},
    )
    async with start_baseline_worker(
        environment, workflows=[LangGraphWorkflow], plugins=[plugin]
    ) as execute_workflow:
        yield lambda scenario: execute_workflow(
            LangGraphWorkflow.run, type(scenario).__name__, graphs.build_input(scenario)
        )
