"""Graphs that are mappings or config models instead of files."""

import asyncio
from pathlib import Path

import pytest
import yaml

import perdure
from perdure.client.project.graph_files import load_with_placeholders
from perdure.client.project.project import Project
from perdure.graph.format import Edge, Graph, GraphFile, Node
from perdure.graph.nodes.agent import Agent
from perdure.graph.nodes.literal import LiteralNode
from perdure.graph.nodes.subgraph import Subgraph
from support.graphs import agent, chain, literal, node

EXAMPLE_PATHS = sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))


@pytest.mark.parametrize("path", EXAMPLE_PATHS, ids=lambda path: path.name)
def test_a_value_loads_the_same_plan_as_its_file(path):
    def load_plan(graph):
        return load_with_placeholders(Project(path.parent), graph)[0].plan

    expected = load_plan(path)
    assert load_plan(yaml.safe_load(path.read_text())) == expected
    if not expected.subgraphs:
        assert load_plan(expected.graph) == expected


def test_config_models_support_variables_and_subgraphs(tmp_path):
    greeting = Node(id="Greet", type="literal", config=LiteralNode(content="Hello ${WHO}"))
    inner_graph = Graph(nodes=[greeting], start=["Greet"], end=["Greet"])
    outer = Node(id="Sub", type="subgraph", config=Subgraph(type="config", config=inner_graph))
    graph_file = GraphFile(vars={"WHO": "Ada"}, graph=Graph(nodes=[outer], start="Sub", end="Sub"))
    assert perdure.simulate(graph_file, project=tmp_path).output == "Hello Ada"


def build_recursive_mapping():
    mapping = {}
    mapping["nodes"] = [mapping]
    return mapping


@pytest.mark.parametrize(
    ("graph", "expected_error"),
    [
        (None, "graph must be a path, a mapping, a Graph or a GraphFile, not NoneType"),
        (chain(node("A", "literal", contnet="x")), "graph.nodes[0].config.contnet: unknown key"),
        (chain(literal("A", print)), "graph.nodes[0].config.content: this builtin_function"),
        (chain(literal("A", "\ud800")), "graph.nodes[0].config.content: this str value"),
        (build_recursive_mapping(), "the graph contains itself"),
    ],
)
def test_an_invalid_value_is_reported_with_its_key_path(tmp_path, graph, expected_error):
    with pytest.raises(perdure.Invalid) as raised:
        perdure.validate(graph, project=tmp_path)
    assert expected_error in str(raised.value)


async def test_values_can_be_started_repeated_and_forked(client, project):
    graph = Graph(
        nodes=[
            Node(id=name, type="agent", config=Agent(provider="openai", name="m", role=name))
            for name in "AB"
        ],
        edges=[Edge(source="A", target="B")],
        start=["A"],
    )
    run = await client.start(graph, "t")
    assert (await run.result()).output == "B(A(t))"
    assert (await client.start(graph, "t", id=run.id)).id == run.id

    fork = await client.fork(run.id, "B", chain(agent("A"), agent("B", role="C")))
    assert (await fork.result()).output == "C(A(t))"
    with pytest.raises(perdure.Invalid, match="no graph file to reload"):
        await client.fork(run.id, "B", variables={"NAME": "value"})
    assert (await asyncio.to_thread(perdure.run, chain(literal("A", 7))["graph"])).output == "7"
