"""Converts a node's outputs to deliveries for other nodes and for its own inbox."""

from collections.abc import Sequence
from copy import replace

from perdure.core.messages import Message
from perdure.graph.edges.evaluation import (
    Delivery,
    EdgeResult,
    build_delivery,
    is_unconditional_trigger,
)
from perdure.graph.format import Edge, Node


def build_edge_deliveries(
    edges: Sequence[Edge],
    outputs: Sequence[Message],
    edge_results: Sequence[Sequence[EdgeResult]],
    is_empty_fan_out: bool,
) -> list[Delivery]:
    """Return the deliveries by output, then by edge. See `Scheduler.finish_node`."""
    deliveries = [
        build_delivery(edge, output, results[index])
        for index, output in enumerate(outputs)
        for edge, results in zip(edges, edge_results, strict=True)
        if results[index].passed
    ]
    if is_empty_fan_out:
        deliveries += [
            Delivery(edge.target, trigger=True, is_from_empty_fan_out=True)
            for edge in filter(is_unconditional_trigger, edges)
        ]
    return deliveries


def build_own_messages(node: Node, outputs: Sequence[Message]) -> list[Message]:
    """Return the copies of `outputs` that a node with a `context_window` adds to its inbox."""
    return [
        replace(
            output,
            role=output.role if output.preserve_role else "assistant",
            source=node.id,
            dynamic=False,
        )
        for output in outputs
        if node.context_window and not output.error_code
    ]
