"""Renders a plan as a Mermaid flowchart."""

import re
from collections.abc import Iterator
from textwrap import indent

from perdure.drawing.diagram import Diagram, DiagramCluster
from perdure.graph.format import Plan

_SHAPE_TEMPLATES = frozendict(
    rectangle="[{}]", rounded="({})", stadium="([{}])", subroutine="[[{}]]"
)


def render_mermaid(plan: Plan) -> str:
    """Return the Mermaid source of a flowchart of `plan`."""
    diagram = Diagram(plan)
    lines = list(_render_cluster(diagram.root))
    for edge in diagram.edges:
        connector = "-->" if edge.kind in ("trigger", "back") else "-.->"
        label = f'|"{_escape_label(edge.label)}"|' if edge.label else ""
        subgraph_exit = edge.kind != "entry" and diagram.subgraph_exits.get(edge.source.key)
        source = subgraph_exit[1].id if subgraph_exit else edge.source.id
        lines.append(f"{source} {connector}{label} {edge.target.id}")
    return "flowchart TD\n" + indent("\n".join(lines), "  ") + "\n"


def _render_cluster(cluster: DiagramCluster) -> Iterator[str]:
    for node in cluster.nodes:
        label = f'"{_escape_label(node.name)}<br><small>{_escape_label(node.caption)}</small>"'
        yield node.id + _SHAPE_TEMPLATES[node.shape].format(label)
    for child in cluster.clusters:
        yield f'subgraph {child.id} ["{child.kind}"]'
        yield from (f"  {line}" for line in _render_cluster(child))
        yield "end"


def _escape_label(text: str) -> str:
    """Replace special characters with entity codes: Mermaid parses HTML and Markdown in labels."""
    return re.sub(r"[^\w ,.·-]", lambda match: f"#{ord(match[0])};", " ".join(text.split()))
