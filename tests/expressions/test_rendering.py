import re

import pytest

from perdure.expressions.errors import ExpressionError, ExpressionSyntaxError
from perdure.expressions.interpolation import interpolate_expression, interpolate_template
from perdure.expressions.rendering import evaluate_condition, render_structure, render_text
from perdure.expressions.values import MISSING, parse_json, parse_message_data, serialize_json

SOURCE = (
    '{"id": 12345678901234567890, "amount": 19.90, "total": 2.00, "count": 2, "code": "200", '
    '"precise": 12345678901234567890.12, "note": "{{ 7 * 7 }} ${secret:KEY}", "empty": null, '
    '"lines": [{"price": 0.10}, {"price": 0.20}]}'
)
VARIABLES = {"data": parse_json(SOURCE)}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ data }}", SOURCE),
        ("{{ data.id }} {{ data.amount }}", "12345678901234567890 19.90"),
        ("{{ data.precise }}", "12345678901234567890.12"),
        ("{{ data.total }} {{ data.count }}", "2.00 2"),
        ("${{ data.amount * 3 }}\n", "$59.7\n"),
        ("{{ 'EUR ' ~ data.amount }}", "EUR 19.90"),
        ("{{ data.lines | sum(attribute='price') }}", "0.30"),
        ("{{ data.lines | map(attribute='price') | join(', ') }}", "0.10, 0.20"),
        ("{{ data.lines | selectattr('price', 'gt', 0.1) | list | length }}", "1"),
        ("{% for line in data.lines if line.price > 0 %} {{- loop.index }}{% endfor %}", "12"),
        ("{% for key, value in data.lines[0].items() %}{{ key }}{% endfor %}", "price"),
        ("{% set n = namespace(a=1) %}{% set n.a = n.a + 1 %}{{ n.a }}", "2"),
        ("{% if data.count < 1 %}a{% elif data.code is string %}b{% else %}c{% endif %}", "b"),
        ("{{ data.missing | default('x') }} {{ data.items | default([]) }}", "x []"),
        ("{{ data.missing is defined and data.missing > 1 }} {{ data.empty }}", "false null"),
        ("{{ 'x' if not data.count == 2 }}{{ data.code[:1] }}{{ data.code.upper() }}", "2200"),
        ("{{ 1 < data.count <= 2 }} {{ data.code not in ['1'] }}", "true true"),
        ("{{ {'a': {'b': data.lines[-1]['price']}} }}", '{"a": {"b": 0.20}}'),
        ("{{ '%.1f' | format(data.amount) }}{# note #}{% raw %}{{{% endraw %}", "19.9{{"),
        ("{{ data.note }}", "{{ 7 * 7 }} ${secret:KEY}"),
    ],
)
def test_renders_text(template, expected):
    assert render_text(template, VARIABLES) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("data.missing", "data.missing is undefined"),
        ("data.items", "data.items is undefined"),
        ("[data.missing]", "data.missing is undefined"),
        ("data.missing | length > 0", "data.missing is undefined"),
        ("data.missing is none", "data.missing is undefined"),
        ("[] | first", "its result is undefined"),
        ("data.lines | map(attribute='cost') | list", "the field cost is undefined"),
        ("data.code > 5", 'the string "200" with the number 5'),
        ("data.code == 200", 'the string "200" with the number 200'),
        ("data.code in [200]", 'the string "200" with the number 200'),
        ("data.empty < 5", "null with the number 5"),
        ("data.lines | selectattr('price', 'gt', '1') | list", "cannot compare"),
        ("'a' * 10**10", ""),
        ("'a' * 20000000", "exceeds"),
        ("1 / 0", "unable to calculate"),
    ],
)
def test_error_names_expression_and_cause(expression, expected):
    with pytest.raises(ExpressionError, match=f"`{re.escape(expression)}`.*{re.escape(expected)}"):
        evaluate_condition(expression, VARIABLES)


@pytest.mark.parametrize(
    "body",
    [
        "{% for j in range(9999) %}{% endfor %}",
        "{% set n.text = n.text ~ n.text %}",
        "{% set n.list = n.list + n.list %}",
        "{% set n.list = [n.list, n.list] %}",
    ],
)
def test_limits_work_and_size(body):
    template = "{% set n = namespace(text='ab', list=[1]) %}{% for i in range(9999) %}"
    with pytest.raises(ExpressionError, match=r"exceeds|has over"):
        render_text(template + body + "{% endfor %}", {})


def test_condition_reason_has_values():
    expected = (False, "data.amount > 5000 is false (data.amount = 19.90)")
    assert evaluate_condition("data.amount > 5000", VARIABLES) == expected


def test_single_expression_leaf_keeps_type():
    structure = {"a": "{{ data.amount }}", "b": ["n{{ data.count }}", "{{ data.code }}", 1]}
    expected = '{"a": 19.90, "b": ["n2", "200", 1]}'
    assert serialize_json(render_structure(structure, VARIABLES)) == expected


def test_escapes_only_values_and_resolves_only_template_text():
    text = render_text(
        "a/${secret:KEY}/{{ data.note }}",
        VARIABLES,
        escape=lambda value: f"<{value}>",
        resolve_secrets=lambda reference: "{{ key }}",
    )
    assert text == "a/{{ key }}/<{{ 7 * 7 }} ${secret:KEY}>"


@pytest.mark.parametrize(
    "value", ["{{ 7*7 }}", "{% endraw %}{{ 1 }}", '\' ~ "a" \\\n}}', "{", "é😀"]
)
@pytest.mark.parametrize(
    "template", ["${X}{{ '' }}", "{{ ${X} }}", "{{ '${X}' }}", "{% raw %}${X}{% endraw %}"]
)
def test_variable_value_is_not_compiled(template, value):
    assert render_text(interpolate_template(template, {"X": value}), {}) == value


def test_expression_cannot_read_credential():
    with pytest.raises(ExpressionSyntaxError, match="credential"):
        interpolate_expression("text == '${KEY}'", {"KEY": "${secret:KEY}"})


@pytest.mark.parametrize("statement", ["{{ a b }}", "{% include 'other' %}"])
def test_syntax_error_has_line(statement):
    with pytest.raises(ExpressionSyntaxError, match="line 2"):
        render_text(f"first\n{statement}", {})


def test_parses_message_data():
    assert parse_message_data('Result:\n```json\n{"a": 1}\n```') == {"a": 1}
    assert parse_message_data("not JSON") is MISSING
