"""Renders a plan as SVG. The DOT source contains only sizes, so no user text reaches Graphviz."""

import re
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from math import atan2, degrees
from typing import Any

from rich.cells import cell_len

from perdure.drawing.diagram import Diagram, DiagramCluster, DiagramEdge, DiagramNode
from perdure.drawing.graphviz import compute_layout
from perdure.drawing.text_layout import truncate_text, wrap_text
from perdure.errors import Invalid
from perdure.graph.format import Plan

MAX_NODES = 1000
_POINTS_PER_INCH = 72
_NAME_CHARACTER_WIDTH, _CAPTION_CHARACTER_WIDTH = 7.4, 6.1
_NAME_LINE_HEIGHT, _CAPTION_LINE_HEIGHT = 16, 14
_PADDING, _MARGIN = 14, 20
_EDGE_WEIGHTS = frozendict(trigger=8, entry=8, back=1, data=1)
_INVALID_XML_PATTERN = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def render_svg(plan: Plan) -> str:
    """Return a standalone SVG document of `plan`.

    Raises:
        Invalid: The graph has over `MAX_NODES` nodes, or Graphviz cannot lay it out.
    """
    if len(plan.graph.nodes) > MAX_NODES:
        raise Invalid(f"over {MAX_NODES:,} nodes cannot be drawn as SVG; use --format mermaid")
    diagram = Diagram(plan)
    edges_by_id = {
        f"e{index}": edge for index, edge in enumerate(diagram.edges) if edge.kind != "broadcast"
    }
    layout = compute_layout("\n".join(_render_dot(diagram, edges_by_id)))
    geometries = {element["name"]: element for element in layout.get("objects", ())}
    *_, width, height = _parse_coordinates(layout["bb"])
    size = (round(width + 2 * _MARGIN), round(height + 2 * _MARGIN))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" class="diagram" width="{size[0]}" '
        f'height="{size[1]}" viewBox="{-_MARGIN} {-_MARGIN} {size[0]} {size[1]}">',
        f"<style>{files(__package__).joinpath('diagram.css').read_text('utf-8')}</style>",
        *(
            _render_cluster(cluster, geometries[cluster.id])
            for cluster in list(diagram.root.iterate_clusters())[1:]
        ),
        *(
            _render_edge(edges_by_id[element["id"]], element)
            for element in layout.get("edges", ())
            if "pos" in element
        ),
        *(_render_node(node, geometries[node.id]) for node in diagram.nodes.values()),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _wrap_node_text(node: DiagramNode) -> tuple[list[str], list[str]]:
    """Return the lines of the node's name and the lines of its caption."""
    broadcast_lines = (
        [f"also reads {', '.join(node.broadcast_sources)}"] if node.broadcast_sources else []
    )
    return wrap_text(node.name, 26, 3), [
        truncate_text(line, 32) for line in (node.caption, *broadcast_lines)
    ]


def _measure_node(node: DiagramNode) -> tuple[float, float]:
    name_lines, caption_lines = _wrap_node_text(node)
    widths = [
        *(cell_len(line) * _NAME_CHARACTER_WIDTH for line in name_lines),
        *(cell_len(line) * _CAPTION_CHARACTER_WIDTH for line in caption_lines),
    ]
    height = (
        len(name_lines) * _NAME_LINE_HEIGHT + len(caption_lines) * _CAPTION_LINE_HEIGHT + _PADDING
    )
    return round(max(80, *widths) + 2 * _PADDING), height


def _render_dot(diagram: Diagram, edges_by_id: dict[str, DiagramEdge]) -> Iterator[str]:
    # Graphviz counts y upwards, so its "bottom to top" is top to bottom in SVG.
    yield "digraph { rankdir=BT; compound=true; newrank=true; ranksep=0.36; nodesep=0.4"
    yield 'node [shape=box, fixedsize=true, label=""]; edge [arrowsize=0.7]'
    yield from _render_dot_cluster(diagram.root)
    labelled_pairs = {
        (edge.source.id, edge.target.id) for edge in edges_by_id.values() if edge.label
    }
    for edge_id, edge in edges_by_id.items():
        endpoints, options = (
            [edge.source.id, edge.target.id],
            [f"weight={_EDGE_WEIGHTS[edge.kind]}"],
        )
        is_back = edge.kind == "back" and edge.source is not edge.target
        if edge.kind != "entry" and (subgraph_exit := diagram.subgraph_exits.get(edge.source.key)):
            endpoints[0] = subgraph_exit[0].id
            options.append(f"{'lhead' if is_back else 'ltail'}={subgraph_exit[1].id}")
        endpoint_keys = {edge.source.key, edge.target.key}
        if edge.kind != "entry" and diagram.subgraph_exits.keys() & endpoint_keys:
            options.append("minlen=2")  # the cluster's margin fills the default gap
        if is_back:  # laid out forwards, so that a loop reads from its entry down
            endpoints.reverse()
            options.append("dir=back")
        # Without an empty label, an edge would overlap a labelled edge in the opposite direction.
        if edge.label or (edge.target.id, edge.source.id) in labelled_pairs:
            cell = f'<td width="{_measure_label_width(edge)}" height="14"></td>'
            options.append(f'label=<<table border="0" cellspacing="0"><tr>{cell}</tr></table>>')
        yield f"{' -> '.join(endpoints)} [id={edge_id}, {', '.join(options)}]"
    yield "}"


def _render_dot_cluster(cluster: DiagramCluster) -> Iterator[str]:
    for node in cluster.nodes:
        width, height = (length / _POINTS_PER_INCH for length in _measure_node(node))
        yield f"{node.id} [width={width:.3f}, height={height:.3f}]"
    for child in cluster.clusters:
        yield f"subgraph {child.id} {{ margin=20"
        yield from _render_dot_cluster(child)
        yield "}"


def _measure_label_width(edge: DiagramEdge) -> int:
    return round(cell_len(truncate_text(edge.label, 26)) * _CAPTION_CHARACTER_WIDTH + 10)


def _parse_coordinates(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _render_rectangle(
    x: float, y: float, width: float, height: float, css_class: str, radius: int = 8
) -> str:
    bounds = f'x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}"'
    return f'<rect class="{css_class}" {bounds} rx="{radius}"/>'


def _render_text(x: float, y: float, css_class: str, text: str) -> str:
    return f'<text class="{css_class}" x="{x:g}" y="{y:g}">{escape(text)}</text>'


def _render_cluster(cluster: DiagramCluster, geometry: dict[str, Any]) -> str:
    left, top, right, bottom = _parse_coordinates(geometry["bb"])
    outline = _render_rectangle(left, top, right - left, bottom - top, "outline", 14)
    title = _render_text(left + 10, top + 13, "title", cluster.kind)
    return f'<g class="frame {cluster.kind}">{outline}{title}</g>'


def _render_node(node: DiagramNode, geometry: dict[str, Any]) -> str:
    x, y = _parse_coordinates(geometry["pos"])
    width, height = _measure_node(node)
    name_lines, caption_lines = _wrap_node_text(node)
    parts = [
        _render_rectangle(offset, offset, width, height, "sheet")
        for offset in (8, 4)
        if node.has_fan_out
    ]
    parts.append(_render_rectangle(0, 0, width, height, "body"))
    baseline = _PADDING / 2 - 4
    for css_class, lines, line_height in (
        ("name", name_lines, _NAME_LINE_HEIGHT),
        ("caption", caption_lines, _CAPTION_LINE_HEIGHT),
    ):
        for line in lines:
            baseline += line_height
            parts.append(_render_text(width / 2, baseline, css_class, line))
    if node.is_start:
        parts.append(_render_text(4, -5, "title", "start"))
    return (
        f'<g class="node" data-key="{_escape_attribute(node.key)}" '
        f'data-type="{_escape_attribute(node.type)}" '
        f'transform="translate({x - width / 2:g} {y - height / 2:g})">'
        f"<title>{escape(truncate_text(node.name, 200))}</title>{''.join(parts)}</g>"
    )


def _render_edge(edge: DiagramEdge, geometry: dict[str, Any]) -> str:
    """Render `edge`. Graphviz's `pos` is the arrow tip (`s,x,y` or `e,x,y`), then a spline."""
    tip, *points = geometry["pos"].split()
    tip_x, tip_y = _parse_coordinates(tip[2:])
    x, y = _parse_coordinates(points[0 if tip[0] == "s" else -1])
    angle = degrees(atan2(tip_y - y, tip_x - x))
    parts = [
        f'<path class="line" d="M{points[0]} C{" ".join(points[1:])}"/>',
        f'<path class="head" d="M0,0 -8,-3.5 -8,3.5Z" '
        f'transform="translate({tip_x:g} {tip_y:g}) rotate({angle:.0f})"/>',
    ]
    if edge.label:
        x, y = _parse_coordinates(geometry["lp"])
        parts.append(f"<title>{escape(truncate_text(edge.label, 400))}</title>")
        parts.append(_render_text(x, y + 4, "label", truncate_text(edge.label, 26)))
    source, target = _escape_attribute(edge.source.key), _escape_attribute(edge.target.key)
    endpoints = f'data-from="{source}" data-to="{target}"'
    return f'<g class="edge {edge.kind}" {endpoints}>{"".join(parts)}</g>'


def _escape_attribute(text: str) -> str:
    """Escape `text`. The web page matches keys, so only characters illegal in XML are replaced."""
    escaped = escape(_INVALID_XML_PATTERN.sub("\ufffd", text))
    return "".join(char if char.isprintable() else f"&#{ord(char)};" for char in escaped)
