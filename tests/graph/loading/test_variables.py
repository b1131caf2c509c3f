"""Variable substitution and credential handling."""

import json

import pytest

from support.graph_yaml import MINIMAL_YAML
from support.graphs import agent, chain, edge, graph, literal, node


@pytest.mark.parametrize(("value", "text"), [(7, "7"), (1.5, "1.5"), (True, "true")])
def test_non_string_variable_is_converted_for_a_string_field(load_content, value, text):
    content = chain(literal("A", "${X}"), node("B", "loop_counter", max_iterations="${N}"))
    result = load_content(content, overrides={"X": value, "N": 3})
    first, second = (plan_node.config for plan_node in result.plan.graph.nodes)
    assert (first.content, second.max_iterations, result.vars) == (text, 3, {"X": value, "N": 3})


@pytest.mark.parametrize("source", ["overrides", "environment"])
def test_non_unicode_variable_is_rejected(get_load_errors, source):
    [error] = get_load_errors(chain(literal("A", "to ${X}")), **{source: {"X": "caf\udce9"}})
    assert "the variable X is not Unicode text" in error


def test_unsupported_variable_name_is_a_warning(load_content):
    content = {"vars": {"主题": "rain"}, **chain(literal("A", "${主题} ${HOME:-/} ${my-x}"))}
    warnings = [warning.text for warning in load_content(content, overrides={"my-x": "1"}).warnings]
    assert [text.split()[0] for text in warnings] == ["${主题}", "${my-x}"]


def test_string_variable_is_converted_for_numeric_params(load_content, get_load_errors):
    params = {"temperature": "${T}", "max_tokens": "${N}", "top_p": 1, "user": "${N}"}
    content = chain(agent("A", params=params))
    [agent_node] = load_content(
        content, overrides={"T": "0.2"}, environment={"N": "100"}
    ).plan.graph.nodes
    expected = {"temperature": 0.2, "max_tokens": 100, "top_p": 1, "user": "100"}
    assert json.dumps(agent_node.config.params) == json.dumps(expected)
    [error] = get_load_errors(content, overrides={"T": "0,2", "N": "1"})
    assert "temperature: input should be a valid number" in error


@pytest.mark.parametrize("template", ["a{n}: &a{n} [{uses}]", "a{n}: '{uses}'"])
def test_alias_and_variable_expansion_is_limited(get_load_errors, template):
    reference = "*a{}, " if "&" in template else "${{a{}}}"
    levels = [
        template.format(n=level, uses=reference.format(level - 1) * 9) for level in range(1, 30)
    ]
    text = "vars:\n  a0: &a0 " + "x" * 5000 + "\n  " + "\n  ".join(levels) + "\n" + MINIMAL_YAML
    assert "expand to over" in get_load_errors(text)[0]


def test_variable_precedence_is_overrides_then_file_then_environment(load_content):
    content = chain(literal("A", "${X} ${Y} ${Z} ${A:-b} $X"), agent("B", params="${P}"))
    content["vars"] = {"X": "file", "Y": "${Z}-file", "P": {"seed": 1}}
    environment = dict.fromkeys("XY", "environment") | {"Z": "${X}"}
    first, second = load_content(
        content, overrides={"X": "caller"}, environment=environment
    ).plan.graph.nodes
    assert first.config.content == "caller ${X}-file ${X} ${A:-b} $X"
    assert second.config.params["seed"] == 1


def test_circular_variables_are_an_error(get_load_errors):
    content = {"vars": {"A": "${B}", "B": "${A}"}, **chain(literal("A", "x${A}"))}
    assert any("A -> B -> A" in line for line in get_load_errors(content))


def test_plan_contains_no_credential(load_content):
    nodes = [
        agent("A", api_key="typed-secret", params={"extra_headers": {"X": "Bearer ${PASSED}"}}),
        agent("B", api_key="${IN_FILE}", role="use ${SERVICE_TOKEN}", base_url="${PROXY}"),
        node("C", "python", env={"DATABASE": "${PLAIN_NAME}"}),
    ]
    result = load_content(
        {"vars": {"IN_FILE": "file-secret"}, **chain(*nodes)},
        overrides={"PASSED": "passed-secret"},
        environment={
            "SERVICE_TOKEN": "env-secret",
            "PLAIN_NAME": "other-secret",
            "PROXY": "http://user:url-secret@127.0.0.1/v1",
        },
    )
    assert "-secret" not in result.plan.encode().decode() + json.dumps(result.vars)
    assert set(result.inline_secrets.values()) == {"typed-secret", "file-secret", "passed-secret"}


def test_credential_in_a_recorded_field_is_rejected(get_load_errors):
    [line] = get_load_errors(
        chain(literal("A", "${API_KEY}")), environment={"API_KEY": "env-secret"}
    )
    assert "looks like a credential" in line and "env-secret" not in line


def test_remote_variables_are_literal_and_cannot_set_base_url(load_content, get_load_errors):
    options = {
        "environment": {"API_KEY": "k", "URL": "http://127.0.0.1"},
        "literal_overrides": True,
    }
    content = chain(agent("A", role="${TONE}", base_url="${URL}", api_key="${API_KEY}"))
    plan = load_content(content, overrides={"TONE": "${API_KEY}"}, **options).plan
    assert plan.graph.nodes[0].config.role == "${API_KEY}"
    assert (
        "only the operator"
        in get_load_errors(content, overrides={"TONE": "", "URL": "x"}, **options)[0]
    )
    assert (
        "plain text"
        in get_load_errors(content, overrides={"TONE": "${secret:API_KEY}"}, **options)[0]
    )


@pytest.mark.parametrize("source", ["overrides", "environment"])
def test_variable_enables_or_disables_an_edge(load_content, source):
    def load_condition(value):
        content = graph([agent("A"), agent("B")], [edge("A", "B", condition="${ON}")])
        return load_content(content, **{source: {"ON": value}}).plan.graph.edges[0].condition

    assert load_condition("true") is None
    assert load_condition("false").config.name == "always_false"
