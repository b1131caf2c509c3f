"""Finds the edges that can trigger, the nodes that can run, and the loops that they form."""

from collections.abc import Iterable, Iterator
from copy import replace
from dataclasses import dataclass, field
from functools import cached_property

from perdure.graph.edges.evaluation import is_unconditional_trigger
from perdure.graph.edges.splitters import AttachmentSplitter, MessageSplitter, RegexSplitter
from perdure.graph.format import Edge, Graph
from perdure.graph.loading.checks import find_reachable
from perdure.graph.preflight.edges import predict_edge_firing
from perdure.graph.registry import NodeConfig
from perdure.graph.scheduling.fanout import get_dynamic_config
from perdure.graph.scheduling.layout import GraphIndex, Layout, LayoutItem

_MAX_DEPTH = 64
_LAYOUTS_PER_NODE = 12
_BASE_LAYOUT_BUDGET = 20_000


@dataclass(eq=False)
class LoopScope:
    """The top level, or a loop as it runs from one of its entries."""

    layout: Layout
    entry: str | None = None
    parent: LoopScope | None = None
    loops: dict[int, Loop] = field(default_factory=dict)
    """The nested loops, by their slot in `layout`."""

    def __contains__(self, node_id: str) -> bool:
        return node_id in self.layout.slot_by_node

    def get_item(self, node_id: str) -> LayoutItem:
        return self.layout.items[self.layout.slot_by_node[node_id]]

    @cached_property
    def scope_chain(self) -> tuple[LoopScope, ...]:
        """The enclosing loop scopes, outermost first, ending with this one."""
        return (*self.parent.scope_chain, self) if self.parent else ()


@dataclass(eq=False)
class Loop:
    """A strongly connected component, and the members at which it can be entered."""

    members: tuple[str, ...]
    entries: list[str]
    scopes: list[LoopScope]
    """One for each entry, unless the analysis reached its depth limit or layout budget."""


def _can_produce_no_units(edge: Edge, graph_index: GraphIndex) -> bool:
    """Return whether `edge` leads to a map or tree that can run without emitting."""
    if not (edges := graph_index.incoming_dynamic_edges.get(edge.target)):
        return False
    dynamic = get_dynamic_config(edges)
    always_gives_units = isinstance(
        dynamic.split.config, MessageSplitter | AttachmentSplitter | RegexSplitter
    )
    return not (always_gives_units and edge.carry_data and dynamic.config.on_error == "pause")


class ReachabilityAnalysis:
    """The reachable nodes, possible triggers and nested loop scopes of one graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.graph_index = graph_index = GraphIndex(graph)
        self.nodes = graph_index.nodes
        self.start_nodes = set(self.nodes if graph.is_majority_voting else graph.start)
        self.root_scope = LoopScope(Layout(graph_index, tuple(self.nodes)))
        self.effective_nodes = self.nodes | {
            node_id: replace(self.nodes[node_id], config=NodeConfig())
            for node_id, edges in graph_index.incoming_dynamic_edges.items()
            if get_dynamic_config(edges).type == "tree"
        }
        """The nodes for edge prediction. A tree has no traits: it forwards a single unit as is."""
        self._possibly_empty_fan_outs = find_reachable(
            {edge.target for edge in graph.edges if _can_produce_no_units(edge, graph_index)},
            lambda node_id: (  # an empty fan-out triggers the next one without giving it a unit
                edge.target
                for edge in graph_index.outgoing_edges[node_id]
                if is_unconditional_trigger(edge)
                and edge.target in graph_index.incoming_dynamic_edges
            ),
        )
        self.error_sources = {edge.source for edge in graph.edges if edge.is_error_edge}
        """The nodes that can emit an error message in place of their outputs."""
        self._may_lack_input = {edge.target for edge in graph.edges if not edge.carry_data}
        self.non_emitting_nodes = {
            node_id
            for node_id, node in self.nodes.items()
            if node.config.withholds_first_output()
            and not self.root_scope.get_item(node_id).is_loop
            and node_id not in graph_index.incoming_dynamic_edges
        }
        """Counters and timers that run at most once and therefore never emit."""
        possible_triggers = {
            node_id: self._list_possible_triggers(node_id) for node_id in self.nodes
        }
        self.reachable_nodes = self._find_reachable_nodes(possible_triggers)
        self.outgoing_triggers = {
            node_id: edges if node_id in self.reachable_nodes else []
            for node_id, edges in possible_triggers.items()
        }
        self.incoming_triggers: dict[str, list[Edge]] = {node_id: [] for node_id in self.nodes}
        for edges in self.outgoing_triggers.values():
            for edge in edges:
                self.incoming_triggers[edge.target].append(edge)
        self.innermost_scopes = dict.fromkeys(self.nodes, self.root_scope)
        """By node id. For a loop with several entries, this is the scope of the first entry."""
        self._layout_budget = _LAYOUTS_PER_NODE * len(self.nodes) + _BASE_LAYOUT_BUDGET
        self._build_nested_scopes(self.root_scope)

    def predict_firing(self, edge: Edge) -> bool | None:
        """Return True if `edge` fires for every output, False if it never fires, else None."""
        result = predict_edge_firing(edge, self.effective_nodes[edge.source])
        if result and edge.source in self.error_sources:
            return None
        return None if result is False and self.can_fire_without_units(edge) else result

    def can_fire_without_units(self, edge: Edge) -> bool:
        """Return whether `edge.source` can be an empty fan-out for which `edge` triggers."""
        return edge.source in self._possibly_empty_fan_outs and is_unconditional_trigger(edge)

    def is_always_emitting(self, node_id: str) -> bool:
        return (
            not self.nodes[node_id].config.withholds_first_output()
            and node_id not in self._possibly_empty_fan_outs
            and node_id not in self.error_sources
        )

    def is_always_firing(self, edge: Edge) -> bool:
        """Return whether `edge` fires on every execution of its source."""
        source = edge.source
        if self.can_fire_without_units(edge):
            # No edge fires if every unit is skipped, or if the fan-out has no input at all.
            options = get_dynamic_config(self.graph_index.incoming_dynamic_edges[source]).config
            is_evaluated = (
                options.on_error == "pause"
                and source not in self._may_lack_input
                and not self.nodes[source].config.withholds_first_output()
            )
        else:
            is_evaluated = self.is_always_emitting(source)
        return is_evaluated and bool(self.predict_firing(edge))

    def list_interrupting_timers(self, members: Iterable[str]) -> list[str]:
        """Return the timers among `members` that can interrupt a round."""
        return [
            node_id
            for node_id in members
            if self.nodes[node_id].can_interrupt and self.root_scope.get_item(node_id).is_loop
        ]

    def has_single_output(self, node_id: str) -> bool:
        """Return whether an execution of the node emits at most one message."""
        is_fan_out = node_id in self.graph_index.incoming_dynamic_edges
        return not is_fan_out and self.nodes[node_id].config.has_single_output()

    def list_exit_edges(self, scope: LoopScope) -> list[Edge]:
        members = scope.layout.slot_by_node
        return [
            edge
            for node_id in members
            for edge in self.outgoing_triggers[node_id]
            if edge.target not in scope
        ]

    def iterate_loops(self, scope: LoopScope | None = None) -> Iterator[Loop]:
        """Yield the loops in `scope`, or in the whole graph, each after its nested loops."""
        for loop in (scope or self.root_scope).loops.values():
            for inner_scope in loop.scopes:
                yield from self.iterate_loops(inner_scope)
            yield loop

    def _list_possible_triggers(self, node_id: str) -> list[Edge]:
        edges = (
            () if node_id in self.non_emitting_nodes else self.graph_index.outgoing_edges[node_id]
        )
        return [edge for edge in edges if edge.trigger and self.predict_firing(edge) is not False]

    def _find_reachable_nodes(self, triggers: dict[str, list[Edge]]) -> set[str]:
        layout = self.root_scope.layout
        timers_by_slot = {
            slot: self.list_interrupting_timers(item.members)
            for slot, item in enumerate(layout.items)
        }

        def list_successors(node_id: str) -> list[str]:
            return [
                *(edge.target for edge in triggers[node_id]),
                *timers_by_slot.pop(layout.slot_by_node[node_id], ()),
            ]

        return find_reachable(self.start_nodes, list_successors)

    def _build_nested_scopes(self, scope: LoopScope) -> None:
        for slot, item in enumerate(scope.layout.items):
            if item.is_loop:
                loop = scope.loops[slot] = Loop(
                    item.members, self._find_loop_entries(scope, item), []
                )
                for entry in loop.entries:
                    if self._layout_budget < 0 or len(scope.scope_chain) >= _MAX_DEPTH:
                        break
                    self._layout_budget -= len(item.members)
                    inner_scope = LoopScope(
                        Layout(self.graph_index, item.members, entry), entry, scope
                    )
                    for node_id in item.members:
                        if self.innermost_scopes[node_id] is scope:
                            self.innermost_scopes[node_id] = inner_scope
                    loop.scopes.append(inner_scope)
                    self._build_nested_scopes(inner_scope)

    def _find_loop_entries(self, scope: LoopScope, item: LayoutItem) -> list[str]:
        members = set(item.members)

        def is_entry(node_id: str) -> bool:
            sources = {edge.source for edge in self.incoming_triggers[node_id]} - members
            if scope.entry is None:
                return node_id in self.start_nodes or bool(sources)
            return any(source in scope for source in sources)

        return list(filter(is_entry, item.members))
