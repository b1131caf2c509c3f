"""LangGraph with its SQLite checkpointer, saving each step before the next begins."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any
from uuid import uuid4

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import StateGraph

from benchmarks.implementations import langgraph_graphs as graphs
from benchmarks.runner import BenchmarkEnvironment, ScenarioRunner
from benchmarks.scenarios import Scenario


@asynccontextmanager
async def _open_runner(
    environment: BenchmarkEnvironment, build_graph: Callable[[Any], StateGraph]
) -> AsyncIterator[ScenarioRunner]:
    directory = environment.project.checkpoint_directory
    directory.mkdir(exist_ok=True)
    async with AsyncSqliteSaver.from_conn_string(f"{directory}/{uuid4()}.db") as saver:

        async def run_scenario(scenario: Scenario) -> str:
            config = graphs.INVOKE_CONFIG | {"configurable": {"thread_id": str(uuid4())}}
            compiled_graph = build_graph(scenario).compile(checkpointer=saver)
            state = await compiled_graph.ainvoke(
                graphs.build_input(scenario), config, durability="sync"
            )
            return graphs.get_output(state)

        yield run_scenario


def open_flat_runner(
    environment: BenchmarkEnvironment,
) -> AbstractAsyncContextManager[ScenarioRunner]:
    return _open_runner(environment, graphs.build_graph)


def open_subgraph_runner(
    environment: BenchmarkEnvironment,
) -> AbstractAsyncContextManager[ScenarioRunner]:
    return _open_runner(environment, graphs.build_branch_subgraphs)


def open_delta_runner(
    environment: BenchmarkEnvironment,
) -> AbstractAsyncContextManager[ScenarioRunner]:
    return _open_runner(
        environment, lambda scenario: graphs.build_conversation_graph(graphs.DeltaState)
    )
