"""Limits and unusual input of the loader."""

import pytest
import regex

from perdure.graph.config.base import find_closest_match

API_KEY = "sk-abcdefghijklmnop"


def format_agent_graph(settings, variables="{}"):
    config = f"{{provider: openai, name: m, {settings}}}"
    node_yaml = f"{{id: A, type: agent, config: {config}}}"
    return f"vars: {variables}\ngraph:\n  start: A\n  nodes: {node_yaml}\n"


def get_first_config(result):
    return result.plan.graph.nodes[0].config


@pytest.mark.parametrize(
    "text", ["1" + ":11" * 400 + ".5", "1" + ":11" * 2000, "0x" + "F" * 9000], ids=range(3)
)
def test_oversized_numeric_scalar_is_a_string(load_content, text):
    result = load_content(format_agent_graph("role: '${X}'", f"{{X: {text} }}"))
    assert get_first_config(result).role == result.vars["X"] == text


def test_null_is_a_string_in_keyword_lists_and_none_in_params(load_content):
    text = format_agent_graph("params: {stop: [null]}") + (
        "  end: A\n  edges: {from: A, to: A, condition: {type: keyword, config: {any: [NULL]}}}"
    )
    result = load_content(text)
    assert result.plan.graph.edges[0].condition.config.any == ("NULL",)
    assert get_first_config(result).params == {"stop": [None]}


def test_free_form_data_has_a_depth_limit(load_content, get_load_errors):
    def format_nested_schema(depth):
        return "{not: " * depth + "{}" + "}" * depth

    load_content(format_agent_graph(f"output_schema: {format_nested_schema(50)}"))
    for text in (
        format_agent_graph(f"output_schema: {format_nested_schema(180)}"),
        format_agent_graph("", f"{{X: {format_nested_schema(51)}}}"),
    ):
        assert "must not nest over 50 levels" in get_load_errors(text)[0]


def test_an_error_in_free_form_data_names_its_key(get_load_errors):
    assert (
        "'top_p' must be a finite"
        in get_load_errors(format_agent_graph("params: {top_p: .inf}"))[0]
    )


def test_aliases_are_counted_before_anything_is_expanded(get_load_errors):
    levels = [f"a{index}: &a{index} [{f'*a{index - 1}, ' * 9}]" for index in range(1, 12)]
    assert (
        "expand to over"
        in get_load_errors("\n".join(["a0: &a0 x", *levels, format_agent_graph("")]))[0]
    )


def test_closest_match_does_not_compile_a_pattern_per_candidate(monkeypatch):
    compile, patterns = regex.compile, []
    monkeypatch.setattr(regex, "compile", lambda text: patterns.append(text) or compile(text))
    assert find_closest_match("nxxe9999", [f"node{index}" for index in range(10_000)]) == "node9999"
    assert len(patterns) == 2


@pytest.mark.parametrize(
    "text",
    [
        format_agent_graph("api_key: *key", f"{{OPENAI: &key {API_KEY}}}"),
        format_agent_graph("api_key: *key", f"{{services: [{{openai: &key {API_KEY}}}]}}"),
        format_agent_graph(f"base_url: 'http://me:{API_KEY}@${{HOST}}/v1'", "{HOST: example.test}"),
        format_agent_graph("base_url: 'http://me:${PW}@example.test/v1'"),
    ],
    ids=["alias", "nested alias", "typed password", "password from the environment"],
)
def test_indirectly_referenced_credential_is_not_recorded(load_content, text):
    result = load_content(text, environment={"PW": API_KEY})
    assert API_KEY not in f"{result.plan.encode()} {result.vars}"
    assert any(API_KEY in value for value in result.inline_secrets.values())


def test_blank_variable_expands_to_an_empty_string(load_content):
    assert (
        get_first_config(load_content(format_agent_graph("role: 'Write${TONE}.'", "{TONE: }"))).role
        == "Write."
    )


def test_code_fence_and_no_break_space_are_reported(get_load_errors):
    assert (
        ":1: this is a Markdown code fence"
        in get_load_errors(f"```yaml\n{format_agent_graph('')}```")[0]
    )
    assert (
        "no-break space"
        in get_load_errors("version:\N{NO-BREAK SPACE}1\n" + format_agent_graph(""))[0]
    )


def test_an_unset_variable_is_reported_once(get_load_errors):
    nodes = "".join(
        f"  - {{id: N{index}, type: literal, config: {{content: '${{NOWHERE}}'}}}}\n"
        for index in range(9)
    )
    [error] = get_load_errors(f"graph:\n  start: N0\n  nodes:\n{nodes}")
    assert "${NOWHERE} is not set" in error
