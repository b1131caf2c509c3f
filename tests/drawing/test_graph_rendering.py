"""SVG and Mermaid rendering of graphs."""

import re
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import pytest

from perdure.client.project.graph_files import load_with_placeholders
from perdure.client.project.project import Project
from perdure.drawing.mermaid import render_mermaid
from perdure.drawing.svg import render_svg
from support.graphs import agent, chain, dynamic_edge, edge, graph, keyword, literal, subgraph

EXAMPLES = Path(__file__).parents[2] / "examples"


def find_groups(svg, kind):
    elements = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}g")
    return [group for group in elements if kind in group.get("class").split()]


def parse_bounding_boxes(svg):
    """Return `(left, top, right, bottom)` by node key."""
    boxes = {}
    for group in find_groups(svg, "node"):
        x, y = map(float, re.findall(r"-?[\d.]+", group.get("transform")))
        body = group.find("*[@class='body']")
        right, bottom = x + float(body.get("width")), y + float(body.get("height"))
        boxes[group.get("data-key")] = (x, y, right, bottom)
    return boxes


def load_plan(project, content):
    return Project(project.directory).load_graph(project.write_file(content)).plan


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.yaml")), ids=lambda file: file.stem)
def test_example_nodes_do_not_overlap(file):
    plan = load_with_placeholders(Project(EXAMPLES), file)[0].plan
    boxes = parse_bounding_boxes(render_svg(plan))
    assert {node.id for node in plan.graph.nodes} <= {*boxes}
    for a, b in combinations(boxes.values(), 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]


def test_loop_is_laid_out_top_down_from_its_entry(isolated_project):
    team = subgraph("Team", chain(agent("Inner")))
    nodes = [literal("In", "x"), agent("Critic"), team, agent("Out")]
    edges = [
        edge("In", "Team", dynamic=dynamic_edge()),
        ("Team", "Critic"),
        edge("Critic", "Team", condition=keyword(none=["OK"])),
        ("Critic", "Out"),
        ("Out", "Out"),
    ]
    svg = render_svg(load_plan(isolated_project, graph(nodes, edges)))
    boxes = parse_bounding_boxes(svg)
    assert sorted(boxes, key=lambda key: boxes[key][1]) == [
        "In",
        "Team",
        "Team/Inner",
        "Critic",
        "Out",
    ]
    assert (len(find_groups(svg, "loop")), len(find_groups(svg, "subgraph"))) == (2, 1)
    assert {group.get("data-from") for group in find_groups(svg, "back")} == {"Critic", "Out"}
    assert ">not OK<" in svg
    assert ">map · subgraph<" in svg


def test_node_ids_are_escaped(isolated_project):
    name = '"]; <script>x</script> --> 审查\x1b`end`'
    content = graph([agent(name), agent("B")], [edge(name, "B", condition=keyword(any=[name]))])
    plan = load_plan(isolated_project, content)
    svg, mermaid = render_svg(plan), render_mermaid(plan)
    assert len(parse_bounding_boxes(svg)) == 2
    assert "<script" not in svg + mermaid
    assert (mermaid.count("-->"), mermaid.count('"')) == (1, 6)
    assert "审查" in svg
    assert "审查" in mermaid


def test_draw_needs_no_variables_and_selects_format_by_extension(isolated_project):
    name = isolated_project.write_file(chain(agent("A", base_url="${BASE_URL}"), agent("B")))
    assert {*parse_bounding_boxes(isolated_project.run_command("draw", name).stdout)} == {"A", "B"}
    isolated_project.run_command("draw", name, "--to", "graph.mmd")
    assert (isolated_project.directory / "graph.mmd").read_text().startswith("flowchart TD")
    assert (
        isolated_project.run_json_command("draw", name, "--to", "graph.png")["status"] == "invalid"
    )
