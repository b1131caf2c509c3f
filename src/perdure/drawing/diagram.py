"""The format-independent model of a diagram: nodes, edges, and clusters for loops and subgraphs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Literal

from perdure.core.step_ids import build_node_key
from perdure.graph.edges.conditions import ChoiceCondition, ErrorCondition, KeywordCondition
from perdure.graph.edges.expressions import ExpressionCondition
from perdure.graph.format import Edge, Graph, Node, Plan
from perdure.graph.registry import NodeShape
from perdure.graph.scheduling.fanout import get_dynamic_config
from perdure.graph.scheduling.layout import GraphIndex, Layout

_MAX_EXPANDED_NODES = 150
_MAX_LOOP_DEPTH = 3
_MIN_BROADCAST_TARGETS = 3


@dataclass
class DiagramNode:
    id: str
    """A generated identifier, safe in DOT and Mermaid source."""
    key: str
    """The node's path through its subgraphs, by which the web page selects it."""
    name: str
    type: str
    shape: NodeShape
    caption: str
    has_fan_out: bool
    is_start: bool
    broadcast_sources: list[str] = field(default_factory=list)
    """The source names of the incoming `broadcast` edges."""


@dataclass
class DiagramCluster:
    id: str
    kind: Literal["graph", "loop", "subgraph"]
    nodes: list[DiagramNode] = field(default_factory=list)
    clusters: list[DiagramCluster] = field(default_factory=list)

    def iterate_clusters(self) -> Iterator[DiagramCluster]:
        yield self
        for child in self.clusters:
            yield from child.iterate_clusters()


@dataclass
class DiagramEdge:
    source: DiagramNode
    target: DiagramNode
    kind: Literal["trigger", "back", "data", "broadcast", "entry"]
    """`data` has no trigger. `broadcast` is one of many such edges from a node; SVG omits it."""
    label: str = ""


class Diagram:
    """The diagram of a plan. Subgraphs are expanded up to `_MAX_EXPANDED_NODES` nodes."""

    def __init__(self, plan: Plan) -> None:
        self.nodes: dict[str, DiagramNode] = {}
        self.edges: list[DiagramEdge] = []
        self.subgraph_exits: dict[str, tuple[DiagramNode, DiagramCluster]] = {}
        """By node key, each expanded subgraph's last node and the cluster that its edges leave."""
        self._plan = plan
        self._id_counter = count()
        self._back_edges: set[tuple[str, str]] = set()
        self.root = self._create_cluster("graph")
        self._add_graph(plan.graph, "", self.root)

    def _create_cluster(self, kind: Literal["graph", "loop", "subgraph"]) -> DiagramCluster:
        return DiagramCluster(f"cluster{next(self._id_counter)}", kind)

    def _add_graph(
        self, graph: Graph, parent_key: str, cluster: DiagramCluster
    ) -> dict[str, DiagramNode]:
        graph_index = GraphIndex(graph)
        diagram_nodes = {
            node.id: self._create_node(node, parent_key, graph_index) for node in graph.nodes
        }
        self._add_scope(graph_index, diagram_nodes, list(diagram_nodes), cluster)
        edges = graph_index.list_outgoing_edges(graph_index.nodes)
        data_edge_counts = Counter(edge.source for edge in edges if not edge.trigger)
        for edge in edges:
            diagram_edge = DiagramEdge(
                diagram_nodes[edge.source],
                diagram_nodes[edge.target],
                "trigger",
                _build_edge_label(edge),
            )
            if (diagram_edge.source.key, diagram_edge.target.key) in self._back_edges:
                diagram_edge.kind = "back"
            elif not edge.trigger:
                is_broadcast = (
                    data_edge_counts[edge.source] >= _MIN_BROADCAST_TARGETS
                    and not diagram_edge.label
                )
                diagram_edge.kind = "broadcast" if is_broadcast else "data"
            if diagram_edge.kind == "broadcast":
                diagram_edge.target.broadcast_sources.append(edge.source)
            self.edges.append(diagram_edge)
        return diagram_nodes

    def _create_node(self, node: Node, parent_key: str, graph_index: GraphIndex) -> DiagramNode:
        dynamic_edges = graph_index.incoming_dynamic_edges.get(node.id)
        caption_parts = node.config.get_caption_parts() or (node.type,)
        if dynamic_edges:
            caption_parts = (get_dynamic_config(dynamic_edges).type, *caption_parts)
        diagram_node = DiagramNode(
            id=f"n{next(self._id_counter)}",
            key=build_node_key(parent_key, node.id),
            name=node.id,
            type=node.type,
            shape=node.config.shape,
            caption=" · ".join(caption_parts),
            has_fan_out=bool(dynamic_edges),
            is_start=not parent_key and node.id in graph_index.graph.start,
        )
        self.nodes[diagram_node.key] = diagram_node
        return diagram_node

    def _add_scope(
        self,
        graph_index: GraphIndex,
        diagram_nodes: dict[str, DiagramNode],
        members: Sequence[str],
        cluster: DiagramCluster,
        entry: str | None = None,
        depth: int = 0,
    ) -> None:
        for item in Layout(graph_index, members, entry).items:
            if not item.is_loop or depth == _MAX_LOOP_DEPTH:
                for node_id in item.members:
                    self._add_node_to_cluster(
                        graph_index.nodes[node_id], diagram_nodes[node_id], cluster
                    )
                continue
            loop_entry = _find_loop_entry(graph_index, item.members)
            self._back_edges |= {
                (diagram_nodes[edge.source].key, diagram_nodes[loop_entry].key)
                for edge in graph_index.list_outgoing_edges(item.members)
                if edge.target == loop_entry and edge.trigger
            }
            cluster.clusters.append(loop := self._create_cluster("loop"))
            self._add_scope(graph_index, diagram_nodes, item.members, loop, loop_entry, depth + 1)

    def _add_node_to_cluster(
        self, node: Node, diagram_node: DiagramNode, cluster: DiagramCluster
    ) -> None:
        key = node.config.get_subgraph_key()
        subgraph = self._plan.subgraphs[key] if key else None
        if (
            not subgraph
            or not subgraph.nodes
            or len(self.nodes) + len(subgraph.nodes) > _MAX_EXPANDED_NODES
        ):
            cluster.nodes.append(diagram_node)
            return
        cluster.clusters.append(expansion := self._create_cluster("subgraph"))
        expansion.nodes.append(diagram_node)
        diagram_nodes = self._add_graph(subgraph, diagram_node.key, expansion)
        start_nodes = list(diagram_nodes) if subgraph.is_majority_voting else subgraph.start
        self.edges += [
            DiagramEdge(diagram_node, diagram_nodes[node_id], "entry") for node_id in start_nodes
        ]
        last_node = diagram_nodes[(subgraph.end or subgraph.find_sinks() or list(diagram_nodes))[0]]
        self.subgraph_exits[diagram_node.key] = (
            self.subgraph_exits.get(last_node.key, (last_node,))[0],
            expansion,
        )


def _find_loop_entry(graph_index: GraphIndex, loop: Sequence[str]) -> str:
    members = set(loop)
    external_targets = (
        edge.target
        for edge in graph_index.list_outgoing_edges(graph_index.nodes)
        if edge.trigger and edge.source not in members
    )
    candidates = (*graph_index.graph.start, *external_targets)
    return next((node_id for node_id in candidates if node_id in members), loop[0])


def _build_edge_label(edge: Edge) -> str:
    config = edge.condition.config if edge.condition else None
    if isinstance(config, ExpressionCondition):
        return config.expression
    if not isinstance(config, KeywordCondition | ChoiceCondition | ErrorCondition):
        return str(getattr(config, "name", edge.condition.type)) if edge.condition else ""
    patterns = (
        [f"/{pattern}/" for pattern in config.regex] if isinstance(config, KeywordCondition) else []
    )
    exclusions = f"not {' or '.join(config.none)}" if config.none else ""
    label = ", ".join(filter(None, [" or ".join([*config.any, *patterns]), exclusions]))
    return ": ".join(filter(None, ["error", label])) if edge.is_error_edge else label
