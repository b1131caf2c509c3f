"""The JSON Schema of the graph format, and the examples."""

from pathlib import Path

import jsonschema
import pytest
import yaml

from perdure.graph.format import Plan
from perdure.graph.loading.schema import json_schema
from support.graphs import chain, node, subgraph

pytestmark = pytest.mark.slow

EXAMPLES = sorted((Path(__file__).parents[3] / "examples").glob("*.yaml"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example_loads_round_trips_and_matches_the_json_schema(load_content, example):
    result = load_content(example.read_bytes())
    assert result.warnings == []
    assert Plan.model_validate_json(result.plan.encode()) == result.plan
    jsonschema.validate(yaml.safe_load(example.read_bytes()), json_schema())


@pytest.mark.parametrize(
    "invalid_node",
    [
        node("A", "agnet"),
        node("A", "literal"),
        subgraph("A", chain(node("B", "loop_counter", max_iterations=0))),
    ],
)
def test_json_schema_rejects_invalid_node_config(invalid_node):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(chain(invalid_node), json_schema())
