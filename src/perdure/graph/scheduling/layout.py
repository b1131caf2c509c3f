"""The layers, loops and dependencies of one scope: the top level, or one round of a loop."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from math import prod

import rustworkx

from perdure.graph.format import Edge, Graph
from perdure.graph.registry import Access, NodeConfig

DEFAULT_MAX_ROUNDS = 100


def merge_accesses(accesses: Iterable[Access]) -> Access:
    """Return the union of `accesses`. A resource that any of them writes is written."""
    pairs = [pair for access in accesses for pair in access.items()]
    return dict(sorted(pairs))  # "write" sorts after "read", so it overrides it


class GraphIndex:
    """A graph's nodes and edges, indexed by node id."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes = {node.id: node for node in graph.nodes}
        self.outgoing_edges: dict[str, list[Edge]] = {node_id: [] for node_id in self.nodes}
        self.incoming_dynamic_edges: dict[str, list[Edge]] = {}
        for edge in () if graph.is_majority_voting else graph.edges:
            self.outgoing_edges[edge.source].append(edge)
            if edge.dynamic:
                self.incoming_dynamic_edges.setdefault(edge.target, []).append(edge)

    def list_outgoing_edges(self, node_ids: Iterable[str]) -> list[Edge]:
        return [edge for node_id in node_ids for edge in self.outgoing_edges[node_id]]

    def compute_access(self, node_ids: Iterable[str]) -> Access:
        """Return the shared resources of the nodes and of their outgoing edges' processors."""
        accesses = []
        for node_id in node_ids:
            accesses.append(self.nodes[node_id].config.access())
            edges = self.outgoing_edges[node_id]
            accesses += [edge.process.config.access() for edge in edges if edge.process]
        return merge_accesses(accesses)


@dataclass(frozen=True)
class LayoutItem:
    """One node, or one loop (a strongly connected component)."""

    members: tuple[str, ...]
    is_loop: bool
    layer: int


class Layout:
    """The dependency graph of one scope.

    A slot is an index into `dependency_counts` and `dependents`. The first slots are `items`, in
    the order in which their deliveries apply: by layer, then as declared. The remaining slots are
    barriers, which keep an all-to-all dependency between two sets of slots linear in size.
    """

    def __init__(
        self, graph_index: GraphIndex, members: Sequence[str], entry: str | None = None
    ) -> None:
        """Lay out `members`.

        Args:
            graph_index: The graph that contains the scope.
            members: The ids of the scope's nodes, in declaration order.
            entry: The node at which each round of the loop starts, or None for the top level.
        """
        self._graph_index = graph_index
        member_set = set(members)
        edges = graph_index.list_outgoing_edges(members)
        internal_edges = [edge for edge in edges if edge.target in member_set]
        ordering_edges = [
            edge
            for edge in internal_edges
            if entry is None or (edge.trigger and edge.target != entry)
        ]
        self.items = _build_layered_items(members, ordering_edges)
        self.slot_by_node = {
            node_id: slot for slot, item in enumerate(self.items) for node_id in item.members
        }
        self.exit_nodes = {
            edge.source for edge in edges if edge.trigger and edge.target not in member_set
        }
        self.dependency_counts = [0] * len(self.items)
        self.dependents: list[list[int]] = [[] for _ in self.items]
        self.fed_loop_members: dict[int, list[str]] = {}
        """By source slot: the members of later loops that it sends data to without a trigger.

        Such a loop starts without waiting for the source. Only the receiving member waits.
        """
        for edge in internal_edges:
            source, target = self.slot_by_node[edge.source], self.slot_by_node[edge.target]
            if self.items[source].layer >= self.items[target].layer:
                continue
            if self.items[target].is_loop and not edge.trigger:
                self.fed_loop_members.setdefault(source, []).append(edge.target)
            else:
                self._add_dependency(target, source)
        exit_slots = {self.slot_by_node[node_id] for node_id in self.exit_nodes}
        self._add_barriers(exit_slots, set(range(len(self.items))))
        self._order_by_shared_resources()

    def _add_dependency(self, dependent: int, dependency: int) -> None:
        self.dependency_counts[dependent] += 1
        self.dependents[dependency].append(dependent)

    def _order_by_shared_resources(self) -> None:
        slots_by_resource: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        for slot, item in enumerate(self.items):
            for resource, mode in self._graph_index.compute_access(item.members).items():
                slots_by_resource[resource][mode].add(slot)
        for slots_by_mode in slots_by_resource.values():
            writers, readers = slots_by_mode["write"], slots_by_mode["read"]
            self._add_barriers(writers, writers | readers)
            self._add_barriers(readers, writers)

    def _add_barriers(self, dependencies: set[int], dependents: set[int]) -> None:
        """Make each of `dependents` wait for all `dependencies` in earlier layers."""
        barrier: int | None = None
        slots = sorted(dependencies | dependents)
        for _, group in groupby(slots, lambda slot: self.items[slot].layer):
            layer_slots = list(group)
            for slot in layer_slots:
                if barrier is not None and slot in dependents:
                    self._add_dependency(slot, barrier)
            if blockers := [slot for slot in layer_slots if slot in dependencies]:
                if barrier is not None:
                    blockers.insert(0, barrier)
                barrier = len(self.dependency_counts)
                self.dependency_counts.append(0)
                self.dependents.append([])
                for slot in blockers:
                    self._add_dependency(barrier, slot)

    def get_timers(self) -> dict[str, NodeConfig]:
        """Return the config of each member that has a deadline, by node id."""
        nodes = (self._graph_index.nodes[node_id] for node_id in self.slot_by_node)
        return {node.id: node.config for node in nodes if node.config.has_deadline}

    @cached_property
    def counter_rounds(self) -> int:
        """The rounds until each of this loop's counters has emitted. Chained counters multiply."""
        max_rounds = 0
        trigger_intervals = [1] * len(self.items)  # by slot: the rounds between two triggers
        for slot, item in enumerate(self.items):
            counts = [
                threshold.count
                for node_id in item.members
                if (threshold := self._graph_index.nodes[node_id].config.get_trigger_threshold())
                and (not item.is_loop or node_id in self.exit_nodes)
            ]
            rounds = trigger_intervals[slot] * prod(counts)
            if counts:
                max_rounds = max(max_rounds, rounds)
            for edge in self._graph_index.list_outgoing_edges(item.members):
                if edge.trigger and (target := self.slot_by_node.get(edge.target, 0)) > slot:
                    trigger_intervals[target] = max(trigger_intervals[target], rounds)
        return max_rounds

    def get_round_limit(self) -> int | None:
        """Return the maximum number of rounds, or None if only a timer limits the loop."""
        max_iterations = self._graph_index.graph.max_iterations
        if max_iterations is None and self.get_timers():
            return None
        # A counter that emits to the entry needs one more round for its message to take effect.
        return max(max_iterations or DEFAULT_MAX_ROUNDS, self.counter_rounds + 1)


def _build_layered_items(members: Sequence[str], edges: list[Edge]) -> list[LayoutItem]:
    """Condense the strongly connected components and sort them topologically."""
    index_by_node = {node_id: index for index, node_id in enumerate(members)}
    node_pairs = [(index_by_node[edge.source], index_by_node[edge.target]) for edge in edges]
    components = sorted(
        map(sorted, rustworkx.strongly_connected_components(_build_digraph(members, node_pairs)))
    )
    component_by_member = {
        member: index for index, component in enumerate(components) for member in component
    }
    pairs = [(component_by_member[a], component_by_member[b]) for a, b in node_pairs]
    loop_components = {source for source, target in pairs if source == target}
    condensation = _build_digraph(components, [pair for pair in pairs if pair[0] != pair[1]])
    return [
        LayoutItem(
            members=tuple(members[member] for member in components[index]),
            is_loop=index in loop_components,
            layer=layer,
        )
        for layer, generation in enumerate(rustworkx.topological_generations(condensation))
        for index in sorted(generation)
    ]


def _build_digraph(
    nodes: Sequence[object], index_pairs: list[tuple[int, int]]
) -> rustworkx.PyDiGraph[object, None]:
    digraph: rustworkx.PyDiGraph[object, None] = rustworkx.PyDiGraph()
    digraph.add_nodes_from(nodes)
    digraph.add_edges_from_no_data(index_pairs)
    return digraph
