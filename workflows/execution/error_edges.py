"""Runs and routes a step so that a failure becomes a message on the node's error edges."""

from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

from perdure.core.error_codes import ErrorCode
from perdure.core.messages import Message
from perdure.graph.edges.evaluation import EdgeResult, get_edge_placement, reject_other_kind
from perdure.graph.format import Edge, collect_error_codes
from perdure.wire.failures import FatalStepError, StepFailure
from perdure.workflows.execution.routing import route_outputs
from perdure.workflows.execution.step import Step
from perdure.workflows.nodes.errors import build_error_output

_FAILURE_KEY = "caught-failure"


class _RoutedOutput(NamedTuple):
    message: Message
    results: list[EdgeResult]
    """One for each ordinary edge, or for each error edge if `message` is an error."""


async def run_with_error_edges(
    step: Step,
    codes: Collection[ErrorCode],
    inputs: list[Message],
    compute_outputs: Callable[[], Awaitable[list[Message]]],
) -> list[Message]:
    """Return the result of `compute_outputs`, or the error message of a failure in `codes`.

    Raises:
        RunFailedError: The failure has another code, and the step may not pause.
    """
    # The failure is recorded, so that a restart does not start the cancelled children again.
    if not (failure := step.find_result(_FAILURE_KEY, StepFailure)):
        try:
            with step.catch_errors(codes):
                return await compute_outputs()
        except FatalStepError as error:
            caught_failure = error.require_code(codes)
        failure = step.get_or_compute(_FAILURE_KEY, StepFailure, lambda: caught_failure)
    await step.stop_children()
    return [await build_error_output(step, failure, inputs)]


async def route_with_error_edges(
    step: Step, edges: list[Edge], outputs: list[Message]
) -> tuple[list[Message], list[list[EdgeResult]]]:
    """Evaluate `edges`. An output for which a rule fails is replaced with an error message.

    Returns:
        The outputs, and for each of `edges` one result for each output.
    """
    error_edges = [edge for edge in edges if edge.is_error_edge]
    if not error_edges:
        return outputs, await route_outputs(step, edges, outputs)
    ordinary_outputs = [output for output in outputs if not output.error_code]
    routed = iter(await _route_ordinary_outputs(step, edges, ordinary_outputs, 0))
    routes = [
        _RoutedOutput(output, []) if output.error_code else next(routed) for output in outputs
    ]
    error_routes = [route for route in routes if route.message.error_code]
    errors = [route.message for route in error_routes]
    for results in await route_outputs(step, error_edges, errors, "-errors"):
        for route, result in zip(error_routes, results, strict=True):
            route.results.append(result)
    pending = [(route.message, iter(route.results)) for route in routes]
    return [route.message for route in routes], [
        [reject_other_kind(edge, message) or next(results) for message, results in pending]
        for edge in edges
    ]


async def _route_ordinary_outputs(
    step: Step, edges: list[Edge], outputs: list[Message], start_index: int
) -> list[_RoutedOutput]:
    """Evaluate the ordinary edges. After a failure, bisect `outputs` to find those that fail."""
    ordinary_edges = [edge for edge in edges if not edge.is_error_edge]
    codes, key_suffix = collect_error_codes(edges), f"-outputs-{start_index}-{len(outputs)}"
    # A user function may have effects, so it gets each output once, in an activity of its own.
    if len(outputs) <= 1 or "activity" not in map(get_edge_placement, ordinary_edges):
        try:
            with step.catch_errors(codes):
                by_edge = await route_outputs(step, ordinary_edges, outputs, key_suffix)
        except FatalStepError as error:
            failure = error.require_code(codes)
        else:
            return [
                _RoutedOutput(output, [results[index] for results in by_edge])
                for index, output in enumerate(outputs)
            ]
        if len(outputs) == 1:
            message = await build_error_output(step, failure, outputs, f"error{key_suffix}")
            return [_RoutedOutput(message, [])]
    middle = len(outputs) // 2
    return [
        *await _route_ordinary_outputs(step, edges, outputs[:middle], start_index),
        *await _route_ordinary_outputs(step, edges, outputs[middle:], start_index + middle),
    ]
