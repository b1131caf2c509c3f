"""A simulation does not call edge functions that are declared to have effects."""

import pytest

import perdure
from perdure.cli.simulation import _format_simulation
from support.graphs import edge, graph, node

PROCESSOR = """
from pathlib import Path
from perdure.functions import tool

{decorator}
def publish(text, context):
    Path(__file__).with_name("published").touch()
    return text.upper()
"""


@pytest.mark.parametrize(
    ("decorator", "is_executed"),
    [
        ("", True),
        ("@tool(read_only=True)", True),
        ("@tool(read_only=False)", False),
        ("@tool(at_most_once=True)", False),
    ],
)
def test_only_functions_without_declared_effects_run(isolated_project, decorator, is_executed):
    project = isolated_project
    project.write_file(PROCESSOR.format(decorator=decorator), "functions/edge_processor/post.py")
    project.write_file("def is_ready(text): return True", "functions/edge/conditions.py")
    process = {"type": "function", "config": {"name": "publish"}}
    edges = [edge("A", "B", condition="is_ready", process=process)]
    name = project.write_file(graph([node("A", "passthrough"), node("B", "passthrough")], edges))
    simulation = perdure.simulate(name, "text", project=project.directory)
    assert simulation.output == ("TEXT" if is_executed else "text")
    assert (project.directory / "functions/edge_processor/published").exists() is is_executed
    separator = ", " if is_executed else "\nNot run, as they declare effects: "
    assert f"Your functions that do run: is_ready{separator}publish\n" in _format_simulation(
        simulation
    )
