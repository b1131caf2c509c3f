"""YAML parsing: encodings, scalars, anchors and syntax errors."""

import textwrap

import pytest
import yaml

from support.graph_yaml import MINIMAL_YAML
from support.graphs import agent, chain


def test_scalars_in_string_fields_keep_their_source_text(load_content):
    [loaded_edge] = load_content(MINIMAL_YAML).plan.graph.edges
    assert (loaded_edge.source, loaded_edge.target) == ("1", "NO")
    assert loaded_edge.condition.config.any == ("NO", "007", "1.50", "2024-01-01")


@pytest.mark.parametrize(
    "data",
    [
        MINIMAL_YAML.encode("utf-8-sig"),
        MINIMAL_YAML.encode("utf-16"),
        b"\xfe\xff" + MINIMAL_YAML.encode("utf-16-be"),
        MINIMAL_YAML.replace("\n", "\r\n").encode(),
        MINIMAL_YAML.rstrip().encode(),
        f"---\n{MINIMAL_YAML}---\n".encode(),
    ],
    ids=["utf-8-sig", "utf-16", "utf-16-be", "crlf", "no final newline", "document markers"],
)
def test_plan_is_independent_of_encoding_and_newlines(load_content, data):
    assert load_content(data).plan == load_content(MINIMAL_YAML).plan


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (MINIMAL_YAML + "      to: 1\n", "graph.yaml:15: 'to' repeats line 13"),
        (MINIMAL_YAML.replace("  edges", "\tedges"), "graph.yaml:11: a tab is used to indent"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "graph.yaml:1: this is not text"),
        ("", "graph.yaml:1: this is not a graph file"),
        ("nodes: []", "graph.yaml:1: 'graph' is missing"),
        (MINIMAL_YAML.replace("café", "!!python/name:os.system "), "reads as a YAML tag"),
        (MINIMAL_YAML + "  vars: {A: 1}\n", "graph.yaml:15: 'vars' is not allowed here"),
        (MINIMAL_YAML.replace("  start: 1\n", ""), "has no 'start'"),
        ("graph: " + "[" * 201 + "]" * 201, "nested over 200 levels"),
        ("#" * (16 * 2**20 + 1), "over 16 MiB"),
        ("graph: &a [*a]", "has no finished &a"),
        (
            MINIMAL_YAML.replace("café", "\x1b[0m"),
            "graph.yaml:7: YAML does not allow the character U+001B",
        ),
    ],
    ids=range(12),
)
def test_invalid_file_is_rejected_with_its_cause(get_load_errors, text, expected):
    assert expected in get_load_errors(text)[0]


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
@pytest.mark.parametrize(
    "invalid_text", ["\tedges", "  \aedges", "```\n", "\N{NO-BREAK SPACE} - [edges"]
)
def test_error_message_is_independent_of_encoding_and_newlines(
    get_load_errors, newline, invalid_text
):
    text = MINIMAL_YAML.replace("你好", "上").replace(
        "  edges", invalid_text
    )  # in UTF-16, 上 contains byte 0x0A
    assert get_load_errors(text.replace("\n", newline).encode("utf-16")) == get_load_errors(text)


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("{type: string, enum: [YES, NO, 007, NULL]}", ["YES", "NO", "007", "NULL"]),
        ("{type: [string, 'null'], enum: [NO, null]}", ["NO", None]),
        ("{type: string, const: 1.10}", "1.10"),
        ("{type: integer, enum: [1, 2]}", [1, 2]),
    ],
)
def test_output_schema_string_scalars_keep_their_source_text(load_content, field, expected):
    text = yaml.safe_dump(chain(agent("A", output_schema={"anyOf": [{"items": "FIELD"}]})))
    [agent_node] = load_content(text.replace("FIELD", field)).plan.graph.nodes
    assert [*agent_node.config.output_schema["anyOf"][0]["items"].values()][1] == expected


def test_anchors_and_merge_keys_are_resolved(load_content):
    text = """\
        graph:
          start: A
          nodes:
            - {id: A, type: agent, config: &model {provider: openai, name: m, role: first}}
            - {id: B, type: agent, config: {role: second, <<: *model}}
          edges: {from: A, to: B}
        """
    config = load_content(textwrap.dedent(text)).plan.graph.nodes[1].config
    assert (config.name, config.role) == ("m", "second")
