"""Runs one graph of a simulation with the real scheduler and fan-out, one step at a time."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

from perdure.core.messages import Message, set_default_source
from perdure.core.step_ids import build_step_id
from perdure.errors import RunFailedError, StepError
from perdure.functions.invocation import call_user_function
from perdure.graph.edges.evaluation import (
    EdgeResult,
    evaluate_edge_async,
    has_edge_templates,
    is_unconditional_trigger,
)
from perdure.graph.format import Edge, Graph, collect_error_codes
from perdure.graph.registry import ControlNode
from perdure.graph.scheduling.fanout import FanOut, NamedUnit, get_dynamic_config, split_text
from perdure.graph.scheduling.scheduler import Scheduler
from perdure.graph.scheduling.state import SchedulerState
from perdure.simulation.environment import (
    NodeTimeoutError,
    SimulationEnvironment,
    get_message_texts,
)
from perdure.simulation.placeholders import PLACEHOLDER_PREFIX
from perdure.simulation.step_context import (
    SimulatedPauseError,
    SimulatedStepContext,
    TimerInterruptError,
)
from perdure.wire.failures import FailureCode, format_timeout_cause, get_failure_code
from perdure.wire.templates import build_message_variables, build_run_variables
from perdure.workflows.execution.node_runner import run_node
from perdure.workflows.nodes.errors import build_error_output


class GraphSimulator:
    """The counterpart of the workflow's `Interpreter`, on a virtual clock."""

    def __init__(
        self,
        environment: SimulationEnvironment,
        graph: Graph,
        task: Sequence[Message],
        parent_step_id: str = "",
        unit: str = "",
    ) -> None:
        self.environment = environment
        self.graph = graph
        self.parent_step_id = parent_step_id
        self.scheduler = Scheduler(graph, SchedulerState.from_graph(graph, list(task)))
        self._unit = unit
        self._reply_counts_by_timer: dict[str, int] = {}

    async def run(self) -> list[Message]:
        """Run the graph and return its outputs.

        Raises:
            SimulatedPauseError: A step failed, or a request timed out.
            RunFailedError: The graph cannot continue, or the simulation reached its limit.
            Invalid: A scripted reply is not valid for its node.
        """
        environment, scheduler = self.environment, self.scheduler
        while not scheduler.is_done:
            ready_node_ids = scheduler.advance(environment.elapsed_seconds)
            for node_id in ready_node_ids:
                # A timer may have interrupted the round since `advance`.
                if node_id in scheduler.state.running_nodes:
                    await self._execute_node(node_id)
            if not ready_node_ids and (wake_times := scheduler.list_wake_times()):
                environment.advance_clock_to(min(wake_times))
        environment.capped_loops += scheduler.state.capped_loops
        return scheduler.state.get_result(self.graph)

    async def compute_outputs(
        self, step: SimulatedStepContext, inputs: list[Message]
    ) -> list[Message]:
        """Return the outputs of a step without a fan-out, or of one unit."""
        node = step.node
        if not isinstance(node.config, ControlNode):
            return await run_node(step, inputs)
        if node.config.has_deadline:
            self._skip_to_deadline_if_repeating(node.id)
        tally, now = self.scheduler.get_tally(node.id), self.environment.elapsed_seconds
        return set_default_source(node.config.decide(inputs, tally, now), node.id)

    async def catch_error(
        self, step: SimulatedStepContext, error: SimulatedPauseError, inputs: Sequence[Message]
    ) -> Message:
        """Return the error message for `error`, or raise it if no edge of `step` takes its code."""
        edges = self.scheduler.graph_index.outgoing_edges[step.node.id]
        if error.failure.code.error_code not in collect_error_codes(edges):
            raise error
        return await build_error_output(step, error.failure, inputs)

    def get_next_interruption(self, node_id: str) -> tuple[float, str]:
        """Return the deadline and id of the first timer that can interrupt `node_id`'s request.

        The deadline is infinite if there is no such timer.
        """
        scheduler, now = self.scheduler, self.environment.elapsed_seconds
        interruptions = (
            (max(now, timer.ensure_deadline(scheduler.get_tally(timer_id), now)), timer_id)
            for timer_id, timer, running_node_ids in scheduler.list_interrupting_timers()
            if node_id in running_node_ids
        )
        return min(interruptions, default=(inf, ""))

    async def _execute_node(self, node_id: str) -> None:
        scheduler = self.scheduler
        node, inputs = scheduler.graph_index.nodes[node_id], scheduler.get_inbox(node_id)
        step_id = build_step_id(self.parent_step_id, node_id, scheduler.state.start_counts[node_id])
        step = SimulatedStepContext(self, node, step_id, inputs, self._unit)
        edges = scheduler.graph_index.outgoing_edges[node_id]
        try:
            outputs, is_empty_fan_out = await self._run_step(step, inputs)
        except TimerInterruptError as interrupt:
            scheduler.interrupt_loop(interrupt.timer_id)
            return
        except SimulatedPauseError as error:
            outputs, is_empty_fan_out = [await self.catch_error(step, error, inputs)], False
        routes = [await self._route_output(step, edges, output) for output in outputs]
        outputs = [output for output, _ in routes]
        edge_results = [[results[index] for _, results in routes] for index in range(len(edges))]
        step.trace_entry.outputs = get_message_texts(outputs)
        step.trace_entry.triggered = tuple(
            edge.target
            for edge, results in zip(edges, edge_results, strict=True)
            if (edge.trigger and any(result.has_fired for result in results))
            or (is_empty_fan_out and is_unconditional_trigger(edge))
        )
        scheduler.finish_node(node_id, outputs, edge_results, is_empty_fan_out)

    async def _run_step(
        self, step: SimulatedStepContext, inputs: list[Message]
    ) -> tuple[list[Message], bool]:
        """Return the step's outputs, and whether it is a fan-out without units."""
        dynamic_edges = self.scheduler.graph_index.incoming_dynamic_edges.get(step.node.id)
        try:
            if not dynamic_edges:
                with self.environment.limit_duration(step.id, step.node.timeout):
                    return await self.compute_outputs(step, inputs), False
            executor = _SimulatedUnitExecutor(self, step, dynamic_edges)
            has_empty_input = self.scheduler.has_empty_input(step.node.id)
            fan_out = FanOut(step.id, step.node, dynamic_edges, inputs, executor, has_empty_input)
            return await fan_out.run(), fan_out.is_empty
        except NodeTimeoutError as error:
            if error.step_id != step.id or not step.node.timeout:
                raise
            cause = format_timeout_cause(step.node.timeout)
            raise SimulatedPauseError(step.id, cause, FailureCode.TIMEOUT) from None
        except StepError as error:  # A splitter failed.
            raise SimulatedPauseError(step.id, str(error), get_failure_code(error)) from None

    async def _route_output(
        self, step: SimulatedStepContext, edges: list[Edge], output: Message
    ) -> tuple[Message, list[EdgeResult]]:
        """Return `output`, or its error message if a rule failed, and the result of each edge."""
        try:
            return output, [await self._evaluate_edge(step, edge, output) for edge in edges]
        except StepError as error:
            pause_error = SimulatedPauseError(step.id, str(error), get_failure_code(error))
        if output.error_code:
            raise pause_error
        error_output = await self.catch_error(step, pause_error, [output])
        return await self._route_output(step, edges, error_output)

    async def _evaluate_edge(
        self, step: SimulatedStepContext, edge: Edge, output: Message
    ) -> EdgeResult:
        context = {**self.environment.function_context, "node_id": edge.source}
        [text] = get_message_texts([output])
        variables = {}
        if has_edge_templates(edge):
            variables = build_run_variables(step.get_template_scope()) | build_message_variables(
                output
            )
        return await evaluate_edge_async(edge, output, text, context, call_user_function, variables)

    def _skip_to_deadline_if_repeating(self, timer_id: str) -> None:
        """A round without a new reply would repeat until the timer's deadline."""
        deadline = self.scheduler.get_tally(timer_id).deadline
        reply_count = self.environment.script.new_reply_count
        if deadline and self._reply_counts_by_timer.get(timer_id) == reply_count:
            self.environment.advance_clock_to(deadline)
        self._reply_counts_by_timer[timer_id] = reply_count


@dataclass
class _SimulatedUnitExecutor:
    """Implements `UnitExecutor`."""

    simulator: GraphSimulator
    parent: SimulatedStepContext
    edges: list[Edge]
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Serializes a tree's concurrent calls, so that units consume replies in order."""

    async def split_messages(
        self, key: str, messages: Sequence[Message], only_matches: bool
    ) -> list[Message]:
        split_config, units = get_dynamic_config(self.edges).split, list[Message]()
        for message, text in zip(messages, get_message_texts(messages), strict=True):
            edge_name = f"{message.source} -> {self.parent.node.id}"
            try:
                parts = split_text(split_config, text, edge_name, only_matches)
            except StepError:
                if not text.startswith(PLACEHOLDER_PREFIX):
                    raise
                parts = None  # A text placeholder becomes one unit, although it is not JSON.
            if parts is None:
                units += split_config.config.pieces(message)
            else:
                units += map(message.create_unit, parts)
        return units

    def record_unit_count(self, unit_count: int) -> None:
        """A simulation has no journal."""

    async def run_units(
        self, static_inputs: tuple[Message, ...], units: Sequence[NamedUnit]
    ) -> list[Message]:
        async with self._lock:
            return [
                output
                for label, unit_inputs in units
                for output in await self._run_unit(label, [*static_inputs, *unit_inputs])
            ]

    async def _run_unit(self, label: str, inputs: list[Message]) -> list[Message]:
        parent, environment = self.parent, self.simulator.environment
        unit = "-".join(filter(None, [parent.unit, label]))
        step = SimulatedStepContext(
            self.simulator, parent.node, f"{parent.id}/{label}", inputs, unit
        )
        skips_failures = get_dynamic_config(self.edges).config.on_error == "skip"
        try:
            outputs = await self._compute_unit_outputs(step, inputs)
        except SimulatedPauseError as error:
            if not (skips_failures and error.is_skippable):
                raise
            environment.skipped_units.append(str(error))
            return []
        except RunFailedError as error:
            if not skips_failures or environment.is_limit_reached:
                raise
            environment.skipped_units.append(f"{step.id}: {error}")
            return []
        step.trace_entry.outputs = get_message_texts(outputs)
        return outputs

    async def _compute_unit_outputs(
        self, step: SimulatedStepContext, inputs: list[Message]
    ) -> list[Message]:
        # The units of a real run are concurrent, so each gets the whole timeout of the fan-out.
        try:
            with self.simulator.environment.limit_duration(self.parent.id, step.node.timeout):
                return await self.simulator.compute_outputs(step, inputs)
        except SimulatedPauseError as error:
            if get_dynamic_config(self.edges).type != "map":
                raise
            return [await self.simulator.catch_error(step, error, inputs)]
