"""Computes the minimum and maximum number of model calls in one run of a graph."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from math import inf

from perdure.errors import StepError
from perdure.graph.edges.splitters import MessageSplitter
from perdure.graph.format import Edge, Node, TreeOptions
from perdure.graph.preflight.reachability import Loop, LoopScope, ReachabilityAnalysis
from perdure.graph.preflight.round_bounds import PathAnalysis, compute_max_rounds
from perdure.graph.scheduling.fanout import get_dynamic_config, split_text

_MAX_CALL_COUNT = 10**15


@dataclass(frozen=True)
class ModelCallBounds:
    """Bounds on the model calls of one run. Retries and embeddings are not counted."""

    best: int
    """The minimum for a run that produces the result, if each map has at least one unit."""
    worst: int | None
    """The maximum for a run that does not pause, or None if the graph sets no limit."""
    depends_on: tuple[str, ...] = ()
    """If `worst` is None, descriptions of the values that determine the maximum."""

    def __str__(self) -> str:
        if self.worst is None:
            suffix = f" and {len(self.depends_on) - 3} more" if self.depends_on[3:] else ""
            causes = ", ".join(self.depends_on[:3])
            return f"{self.best:,} at best; the worst case depends on {causes}{suffix}"
        return f"{self.best:,} at best, {self.worst:,} at worst"


def compute_call_bounds(
    analysis: ReachabilityAnalysis, subgraph_bounds: Mapping[str, ModelCallBounds]
) -> ModelCallBounds:
    """Compute one graph's bounds, from those of its subgraphs by key in `Plan.subgraphs`."""
    return _CallBoundsCalculator(analysis, subgraph_bounds).compute_bounds()


class _CallBoundsCalculator:
    def __init__(
        self, analysis: ReachabilityAnalysis, subgraph_bounds: Mapping[str, ModelCallBounds]
    ) -> None:
        self._analysis = analysis
        self._bounds_by_node = {
            node_id: _compute_execution_bounds(node, subgraph_bounds)
            for node_id, node in analysis.nodes.items()
        }
        self._unbounded_causes: list[str] = []
        self._cleared_nodes = {
            edge.target
            for edge in analysis.graph.edges
            if edge.clear_context or edge.clear_kept_context
        }

    def compute_bounds(self) -> ModelCallBounds:
        paths = PathAnalysis(self._analysis)
        min_executions = paths.compute_min_executions()
        best = sum(
            count * self._compute_min_node_calls(node_id, min_executions)
            for node_id, count in min_executions.items()
        )
        best += paths.compute_min_path_cost(
            lambda node_id: (
                0
                if node_id in min_executions
                else self._compute_min_node_calls(node_id, min_executions)
            )
        )
        best = min(best, _MAX_CALL_COUNT)
        worst = self._compute_max_scope_calls(self._analysis.root_scope)
        if worst <= _MAX_CALL_COUNT:
            return ModelCallBounds(best, int(worst))
        return ModelCallBounds(
            best, None, tuple(dict.fromkeys(self._unbounded_causes or ["deeply nested loops"]))
        )

    def _compute_min_node_calls(self, node_id: str, certain_nodes: Container[str]) -> int:
        analysis = self._analysis
        if node_id in analysis.error_sources:  # the first call may fail
            return min(1, self._bounds_by_node[node_id].best)
        if not (edges := analysis.graph_index.incoming_dynamic_edges.get(node_id)):
            return self._bounds_by_node[node_id].best
        certain_edges = [
            edge
            for edge in edges
            if edge.source in certain_nodes and edge.carry_data and analysis.is_always_firing(edge)
        ]
        unit_count = 0
        if node_id not in self._cleared_nodes:
            unit_count = sum(self._count_units(edge) or 0 for edge in certain_edges)
        return self._bounds_by_node[node_id].best * _count_executions(edges, max(unit_count, 1))

    def _compute_max_node_calls(self, node_id: str) -> float:
        bounds = self._bounds_by_node[node_id]
        edges = self._analysis.graph_index.incoming_dynamic_edges.get(node_id)
        if node_id not in self._analysis.reachable_nodes or bounds.worst == 0:
            return 0
        self._unbounded_causes += bounds.depends_on
        worst = inf if bounds.worst is None else float(bounds.worst)
        if not edges:
            return worst
        unit_counts = [self._count_units(edge) for edge in edges]
        options = get_dynamic_config(edges).config
        is_unbounded_tree = isinstance(options, TreeOptions) and (
            options.recursive or not self._analysis.nodes[node_id].config.one_output
        )
        if None in unit_counts or is_unbounded_tree:
            return self._record_unbounded_cause(f"the number of units of '{node_id}'")
        return worst * max(1, _count_executions(edges, sum(filter(None, unit_counts))))

    def _count_units(self, edge: Edge) -> int | None:
        """Return the number of units that `edge` delivers, or None if it depends on the run."""
        analysis, split = self._analysis, get_dynamic_config([edge]).split
        can_accumulate = analysis.root_scope.get_item(edge.target).is_loop or (
            analysis.root_scope.get_item(edge.source).is_loop and not edge.trigger
        )
        if can_accumulate or not analysis.has_single_output(edge.source):
            return None
        if isinstance(split.config, MessageSplitter):
            return 1
        output = analysis.nodes[edge.source].config.get_fixed_output()
        if edge.process or edge.is_error_edge or not output:
            return None
        try:
            parts = split_text(split, str(output.text), str(edge))
        except StepError:
            return None
        return 1 if parts is None else len(parts)

    def _compute_max_scope_calls(self, scope: LoopScope) -> float:
        item_calls = [
            (
                item.layer,
                self._compute_max_loop_calls(scope.loops[slot])
                if item.is_loop
                else self._compute_max_node_calls(*item.members),
            )
            for slot, item in enumerate(scope.layout.items)
        ]
        calls_per_round = sum(calls for _, calls in item_calls)
        if scope.entry is None or calls_per_round in (0, inf):
            return calls_per_round
        rounds, last_layer = compute_max_rounds(self._analysis, scope)
        if rounds is None:
            return self._record_unbounded_cause(
                f"the rounds before '{next(iter(scope.layout.get_timers()))}' is due"
            )
        skipped_calls = sum(
            calls for layer, calls in item_calls if last_layer is not None and layer > last_layer
        )
        return min(rounds, _MAX_CALL_COUNT + 1) * calls_per_round - skipped_calls

    def _compute_max_loop_calls(self, loop: Loop) -> float:
        if len(loop.scopes) < len(loop.entries):
            return self._record_unbounded_cause("deeply nested loops")
        return max(map(self._compute_max_scope_calls, loop.scopes), default=0)

    def _record_unbounded_cause(self, cause: str) -> float:
        self._unbounded_causes.append(cause)
        return inf


def _compute_execution_bounds(
    node: Node, subgraph_bounds: Mapping[str, ModelCallBounds]
) -> ModelCallBounds:
    if key := node.config.get_subgraph_key():
        return subgraph_bounds[key]
    min_calls, max_calls = node.config.get_model_call_range()
    return ModelCallBounds(min_calls, min(max_calls, _MAX_CALL_COUNT + 1))


def _count_executions(edges: list[Edge], unit_count: int) -> int:
    """Return the executions of the node for `unit_count` units: for a tree, its groups."""
    options = get_dynamic_config(edges).config
    if not isinstance(options, TreeOptions):
        return unit_count
    group_count = 0
    while unit_count > 1 and not options.recursive:
        unit_count = -(-unit_count // options.group_size)
        group_count += unit_count
    return group_count
