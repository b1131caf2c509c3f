"""Runs a simulation of a loaded graph and builds its result."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from perdure.core.messages import Message
from perdure.errors import RunFailedError
from perdure.functions.builtin import PROCESSORS
from perdure.functions.catalog import CatalogFunction, FunctionCatalog
from perdure.functions.chatdev import AttachmentStore
from perdure.functions.workspace import Workspace
from perdure.graph.config.source import Problem
from perdure.graph.edges.effects import list_user_functions, substitute_functions
from perdure.graph.format import Plan
from perdure.graph.loading.loader import LoadedGraph
from perdure.graph.preflight.report import build_preflight_report
from perdure.graph.registry import Context
from perdure.simulation.environment import SimulatedStep, SimulationEnvironment, get_message_texts
from perdure.simulation.interpreter import GraphSimulator
from perdure.simulation.script import ReplyScript
from perdure.simulation.step_context import SimulatedPauseError

type _SimulationStatus = Literal["completed", "incomplete", "failed", "paused"]

_CODE_PROCESSOR_NAMES = tuple(
    name for table in PROCESSORS.values() for names in table.values() for name in names.split()
)
"""Built-in processors that run generated code. They take scripted replies, as nodes do."""


@dataclass(frozen=True)
class Simulation:
    """The result of `perdure.simulate`."""

    status: _SimulationStatus
    output: str | None
    error: str | None
    steps: dict[str, int]
    """The number of finished executions of each top-level node."""
    route: list[str]
    """The top-level nodes in execution order."""
    trace: list[SimulatedStep]
    """Every step, including those of subgraphs and units."""
    model_calls: int
    """The number of calls that a real run with these replies would make, without tool rounds."""
    skipped_seconds: float
    """How far the virtual clock advanced."""
    skipped: list[str]
    """The error of each unit that failed under `on_error: skip`."""
    unused_replies: tuple[str, ...]
    """The nodes whose scripted replies were not all used."""
    warnings: list[Problem]
    executed_functions: tuple[str, ...]
    """The user's conditions and processors that the simulation calls if it reaches their edges."""
    skipped_functions: tuple[str, ...]
    """Those that are declared to have effects. Each message passes them unchanged."""
    simulated: bool = True


def list_scriptable_names(plan: Plan) -> list[str]:
    """Return the node ids and processor names for which a script may have replies."""
    node_ids = [
        node.id
        for graph in plan.list_graphs()
        for node in graph.nodes
        if node.config.takes_scripted_reply
    ]
    return list(dict.fromkeys([*node_ids, *_CODE_PROCESSOR_NAMES]))


async def run_simulation(
    loaded_graph: LoadedGraph,
    task: Message,
    *,
    script: ReplyScript,
    catalog: FunctionCatalog,
    environment_variables: Mapping[str, str],
    temp_directory: Path,
) -> Simulation:
    """Simulate a run.

    Args:
        loaded_graph: The graph with its subgraphs and variables.
        task: The input of the start nodes.
        script: The replies that replace models, people and code.
        catalog: The user's edge functions, which are executed unless they declare effects.
        environment_variables: The environment that those functions receive.
        temp_directory: An existing directory in which their workspace is created.

    Returns:
        The result, also if the simulated run failed or paused.

    Raises:
        Invalid: A scripted reply is not valid for its node.
    """
    workspace_root = temp_directory / "workspace"
    workspace_root.mkdir()
    edges = [edge for graph in loaded_graph.plan.list_graphs() for edge in graph.edges]
    user_functions = list_user_functions(edges, catalog)
    skipped_functions = list(filter(_declares_effects, user_functions))
    catalog = substitute_functions(catalog, skipped_functions, passes=True)
    scripted_processors = {
        name: CatalogFunction(name, "", _build_scripted_processor(name, script))
        for name in _CODE_PROCESSOR_NAMES
    }
    function_context = {
        "graph_directory": temp_directory,
        "python_workspace_root": workspace_root,
        "vars": loaded_graph.vars,
        "attachment_store": AttachmentStore(Workspace(workspace_root)),
        "session_id": "simulated",
        "idempotency_key": "simulated",
        "environment": environment_variables,
        "simulated": True,
        "_catalog": replace(catalog, processors=catalog.processors | scripted_processors),
    }
    environment = SimulationEnvironment(loaded_graph.plan, script, function_context, str(task.text))
    simulator = GraphSimulator(environment, loaded_graph.plan.graph, [task])
    status, output, error = await _run_to_end(simulator)
    return Simulation(
        status=status,
        output=output,
        error=error or None,
        steps=simulator.scheduler.state.finish_counts,
        route=[step.node for step in environment.steps if "/" not in step.id],
        trace=environment.steps,
        model_calls=environment.model_call_count,
        skipped_seconds=environment.elapsed_seconds,
        skipped=environment.skipped_units,
        unused_replies=script.list_nodes_with_unused_replies(),
        warnings=build_preflight_report(loaded_graph).warnings,
        executed_functions=tuple(
            function.name for function in user_functions if not _declares_effects(function)
        ),
        skipped_functions=tuple(function.name for function in skipped_functions),
    )


def _declares_effects(function: CatalogFunction) -> bool:
    effects = function.effects
    return bool(effects) and (effects["at_most_once"] or not effects["read_only"])


async def _run_to_end(simulator: GraphSimulator) -> tuple[_SimulationStatus, str | None, str]:
    """Return the status, the output and the error message."""
    try:
        output = "".join(get_message_texts((await simulator.run())[-1:]))
    except SimulatedPauseError as error:
        return "paused", None, str(error)
    except RunFailedError as error:
        return "failed", None, str(error)
    capped_loops = dict.fromkeys(simulator.environment.capped_loops)
    return "incomplete" if capped_loops else "completed", output, "\n".join(capped_loops)


def _build_scripted_processor(name: str, script: ReplyScript) -> Callable[[str, Context], str]:
    def process_text(text: str, context: Context) -> str:
        reply, _ = script.get_next_reply(name, [text])
        return reply.get_content() if reply else text

    return process_text
