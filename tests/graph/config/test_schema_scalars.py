"""Unquoted YAML scalars in a JSON Schema."""

import json

import pytest
import yaml

from support.graphs import agent, chain


def format_graph(schema_yaml, **config):
    content = chain(agent("A", **(config or {"output_schema": "SCHEMA"})))
    return yaml.safe_dump(content).replace("SCHEMA", schema_yaml)


@pytest.mark.parametrize(
    ("schema_yaml", "expected"),
    [
        ("{const: on}", {"const": "on"}),
        ("{enum: [yes, No, OFF]}", {"enum": ["yes", "No", "OFF"]}),
        (
            "{enum: [007, 12:30, 1_000, 0x1F, +44]}",
            {"enum": ["007", "12:30", "1_000", "0x1F", "+44"]},
        ),
        ("{enum: [true, null, -1, 0.5, other]}", {"enum": [True, None, -1, 0.5, "other"]}),
        ("{enum: [True, False]}", {"enum": [True, False]}),
        ("{enum: [TRUE, NULL, UNKNOWN]}", {"enum": ["TRUE", "NULL", "UNKNOWN"]}),
        ("{type: boolean, const: yes}", {"type": "boolean", "const": True}),
        (
            "{type: integer, enum: [010], minimum: 010}",
            {"type": "integer", "enum": [10], "minimum": 10},
        ),
        (
            "{type: [string, integer], enum: [no, 1]}",
            {"type": ["string", "integer"], "enum": ["no", 1]},
        ),
        ("{type: [string, null], default: off}", {"type": ["string", "null"], "default": "off"}),
        ("{type: string, oneOf: [{const: 1}]}", {"type": "string", "oneOf": [{"const": "1"}]}),
        ("{required: [on, 404], title: 2027}", {"required": ["on", "404"], "title": "2027"}),
        ("{const: {mode: [on, 1]}}", {"const": {"mode": ["on", 1]}}),
        ("{properties: {type: {const: no}}}", {"properties": {"type": {"const": "no"}}}),
        ("{additionalProperties: no}", {"additionalProperties": False}),
    ],
)
def test_scalars_are_resolved_by_keyword_and_type(load_content, schema_yaml, expected):
    [node] = load_content(format_graph(schema_yaml)).plan.graph.nodes
    assert json.dumps(node.config.output_schema) == json.dumps(expected)  # as True == 1


def test_a_null_const_of_type_string_is_an_error_at_its_line(get_load_errors):
    text = format_graph("\n        type: string\n        const: NULL")
    line_number = text.splitlines().index("        const: NULL") + 1
    [error] = get_load_errors(text)
    assert error.startswith(f"graph.yaml:{line_number}: 'const' is null")


def test_schemas_in_params_are_resolved(load_content):
    text = format_graph(
        "{strict: yes, schema: {const: on}}", params={"response_format": {"json_schema": "SCHEMA"}}
    )
    [node] = load_content(text).plan.graph.nodes
    expected = {"strict": True, "schema": {"const": "on"}}
    assert node.config.params == {"response_format": {"json_schema": expected}}
