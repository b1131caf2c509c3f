"""Computes the maximum rounds of a loop and the minimum executions of each node."""

from collections.abc import Callable, Container, Iterator
from functools import partial
from heapq import heappop, heappush
from itertools import takewhile
from math import prod

import rustworkx

from perdure.graph.format import Edge
from perdure.graph.loading.checks import find_reachable
from perdure.graph.preflight.edges import can_drop_message
from perdure.graph.preflight.reachability import LoopScope, ReachabilityAnalysis

_MAX_COUNTERS_CHECKED = 4
_START_INDEX, _RESULT_INDEX = 0, 1


def compute_max_rounds(
    analysis: ReachabilityAnalysis, scope: LoopScope
) -> tuple[int | None, int | None]:
    """Compute an upper bound on the rounds of the loop `scope`.

    Returns:
        The maximum number of rounds, or None if only a timer limits them; and the layer after
        which the last round stops, or None if that round can be complete.
    """
    if any(
        _list_successors(analysis, scope, (), node_id)
        for node_id in analysis.list_interrupting_timers(scope.layout.slot_by_node)
    ):
        return scope.layout.get_round_limit(), None  # an interrupted round reaches no counter
    if not _can_repeat(analysis, scope, ()):
        return 1, None
    thresholds = {
        edge.source: threshold.count
        for edge in analysis.list_exit_edges(scope)
        if (threshold := analysis.nodes[edge.source].config.get_trigger_threshold())
        and analysis.predict_firing(edge)
        and not scope.get_item(edge.source).is_loop
        and edge.source not in analysis.graph_index.incoming_dynamic_edges
    }
    for node_id in sorted(thresholds, key=thresholds.__getitem__)[:_MAX_COUNTERS_CHECKED]:
        guaranteed_triggers = _find_guaranteed_triggers(analysis, scope, node_id)
        if node_id == scope.entry or not _can_repeat(analysis, scope, guaranteed_triggers):
            is_always_reached = scope.entry in guaranteed_triggers
            return thresholds[node_id], scope.get_item(node_id).layer if is_always_reached else None
    return scope.layout.get_round_limit(), None


def _find_guaranteed_triggers(
    analysis: ReachabilityAnalysis, scope: LoopScope, counter_id: str
) -> set[str]:
    """Return `counter_id` and the nodes whose execution always triggers it in the same round."""

    def iterate_sources(node_id: str) -> Iterator[str]:
        for edge in () if node_id == scope.entry else analysis.incoming_triggers[node_id]:
            is_direct_member = edge.source in scope and not scope.get_item(edge.source).is_loop
            if is_direct_member and analysis.is_always_firing(edge):
                yield edge.source

    return find_reachable([counter_id], iterate_sources)


def _can_repeat(
    analysis: ReachabilityAnalysis, scope: LoopScope, stop_nodes: Container[str]
) -> bool:
    """Return whether a round can trigger the entry without exiting or triggering `stop_nodes`."""
    list_successors = partial(_list_successors, analysis, scope, stop_nodes)
    return scope.entry in find_reachable(list_successors(str(scope.entry)), list_successors)


def _list_successors(
    analysis: ReachabilityAnalysis, scope: LoopScope, stop_nodes: Container[str], node_id: str
) -> list[str]:
    """Return the members that `node_id` can trigger without exiting or triggering `stop_nodes`."""
    edges, entry = analysis.outgoing_triggers[node_id], scope.entry
    stop_edges = [
        edge
        for edge in edges
        if edge.target not in scope or (edge.target in stop_nodes and edge.target != entry)
    ]
    if any(map(analysis.predict_firing, stop_edges)):
        # An empty fan-out evaluates no condition, so it can bypass all `stop_edges`.
        can_bypass = not any(map(analysis.can_fire_without_units, stop_edges))
        bypassing_edges = filter(analysis.can_fire_without_units, edges) if can_bypass else ()
        return [edge.target for edge in bypassing_edges if edge.target in scope]
    stop_conditions = [edge.condition for edge in stop_edges if not can_drop_message(edge)]
    return [
        edge.target
        for edge in edges
        if edge.target in scope and edge.condition not in stop_conditions
    ]


class PathAnalysis:
    """The trigger paths from the start nodes to the nodes that can produce the result."""

    def __init__(self, analysis: ReachabilityAnalysis) -> None:
        self._analysis = analysis
        self._digraph: rustworkx.PyDiGraph[str, str] = rustworkx.PyDiGraph()
        self._digraph.add_nodes_from(["", ""])  # the virtual start and result vertices
        vertex_by_node = {node_id: self._digraph.add_node(node_id) for node_id in analysis.nodes}
        graph = analysis.graph
        initial_nodes = {
            *analysis.start_nodes,
            *analysis.list_interrupting_timers(analysis.reachable_nodes),
        }
        arcs = [
            (_START_INDEX, vertex_by_node[node_id], node_id)
            for node_id in analysis.nodes
            if node_id in initial_nodes
        ]
        result_nodes = graph.end or graph.find_default_result_nodes()
        arcs += [
            (vertex_by_node[node_id], _RESULT_INDEX, "")
            for node_id in result_nodes
            if node_id in vertex_by_node
        ]
        edges = [*triggers for triggers in analysis.outgoing_triggers.values()]
        arcs += [
            (vertex_by_node[edge.source], vertex_by_node[edge.target], edge.target)
            for edge in edges
        ]
        self._digraph.add_edges_from(arcs)

    def compute_min_path_cost(self, get_cost: Callable[[str], int]) -> int:
        """Return the minimum sum of `get_cost(node_id)` over the nodes of one path."""
        lengths = rustworkx.digraph_dijkstra_shortest_path_lengths(
            self._digraph,
            _START_INDEX,
            lambda node_id: float(get_cost(node_id)) if node_id else 0.0,
            _RESULT_INDEX,
        )
        return int(dict(lengths).get(_RESULT_INDEX, 0))

    def compute_min_executions(self) -> dict[str, int]:
        """Return the minimum number of executions of each node that runs on every path."""
        analysis, skippable = self._analysis, self._find_skippable_nodes()
        seeds = [*((node_id, ()) for node_id in analysis.start_nodes), *self._iterate_dominators()]
        # The count is negated, so the heap yields the highest count of each node first.
        heap = sorted((-prod(rounds), node_id, rounds) for node_id, rounds in seeds)
        execution_counts: dict[str, int] = {}
        while heap:
            _, node_id, rounds = heappop(heap)
            if node_id not in execution_counts:
                execution_counts[node_id] = prod(rounds)
                for edge in analysis.outgoing_triggers[node_id]:
                    if analysis.is_always_firing(edge) and edge.target not in skippable:
                        shared_rounds = rounds[: self._count_shared_loops(edge)]
                        heappush(heap, (-prod(shared_rounds), edge.target, shared_rounds))
        return execution_counts

    def _iterate_dominators(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Yield the result's dominators, last first, each with its loops' minimum rounds."""
        analysis = self._analysis
        dominators = rustworkx.immediate_dominators(self._digraph, _START_INDEX)
        multi_entry_members = {
            *loop.members for loop in analysis.iterate_loops() if len(loop.entries) > 1
        }
        min_rounds: dict[LoopScope, int] = {}
        vertex = dominators.get(_RESULT_INDEX, _START_INDEX)
        while vertex != _START_INDEX:
            node_id = self._digraph[vertex]
            node, scope = analysis.nodes[node_id], analysis.innermost_scopes[node_id]
            counts_rounds = (
                node_id not in multi_entry_members
                and node_id not in analysis.graph_index.incoming_dynamic_edges
            )
            threshold = node.config.get_trigger_threshold()
            if threshold and threshold.count > 1 and counts_rounds:
                emits_once = not any(enclosing in min_rounds for enclosing in scope.scope_chain)
                if threshold.resets_on_emit or emits_once:
                    min_rounds[scope] = min_rounds.get(scope, 1) * threshold.count
            yield node_id, tuple(min_rounds.get(enclosing, 1) for enclosing in scope.scope_chain)
            vertex = dominators[vertex]

    def _find_skippable_nodes(self) -> set[str]:
        """Return the nodes that may not run when triggered, because their loop exits first."""
        analysis = self._analysis
        skippable_nodes: set[str] = set()
        for loop in analysis.iterate_loops():
            if len(loop.scopes) < len(loop.entries):
                skippable_nodes.update(loop.members)
            for scope in loop.scopes:
                if analysis.list_interrupting_timers(loop.members):
                    # The timer can interrupt the round as soon as the entry waits.
                    skippable_nodes.update(
                        node_id for node_id in loop.members if node_id != scope.entry
                    )
                elif layers := [
                    scope.get_item(edge.source).layer for edge in analysis.list_exit_edges(scope)
                ]:
                    first_exit_layer = min(layers)
                    skippable_nodes.update(
                        node_id
                        for node_id in loop.members
                        if scope.get_item(node_id).layer > first_exit_layer
                    )
        return skippable_nodes

    def _count_shared_loops(self, edge: Edge) -> int:
        """Return the number of loops in which `edge` fires within one round."""
        scope_chain = self._analysis.innermost_scopes[edge.source].scope_chain
        shared_scopes = takewhile(
            lambda scope: edge.target in scope and edge.target != scope.entry, scope_chain
        )
        return len(list(shared_scopes))
