import pytest
import yaml

import perdure
from perdure.graph.format import Edge
from perdure.graph.loading.loader import InvalidGraphError, load_graph
from perdure.graph.preflight.edges import is_mutually_exclusive

MAP_GRAPH = """
vars: {LIMIT: 5, LABEL: "{{ 7 * 7 }}", API_TOKEN: abcdefgh12345678}
graph:
  start: [Read]
  end: [Join]
  nodes:
    - {id: Read, type: passthrough}
    - {id: Currency, type: template, config: {data: {code: EUR}}}
    - id: Row
      type: template
      config:
        data:
          index: "{{ unit.index }}"
          amount: "{{ data.amount }}"
          label: ${LABEL}
          length: "{{ task | length }}"
    - id: Join
      type: template
      config:
        text: >-
          {% for input in inputs if input.source == 'Row' %}{{ input.text }};{% endfor %}
          {{ sources.Currency.data.code }} {{ text }} {{ vars | list }} {{ run.id is string }}
  edges:
    - {from: Read, to: Currency}
    - {from: Currency, to: Join, trigger: false}
    - from: Read
      to: Row
      dynamic: {type: map, split: {type: json_path, config: {json_path: rows}}}
    - from: Row
      to: Join
      condition: {type: expression, config: {if: "data.amount > ${LIMIT}"}}
      process: {type: template, config: {text: "{{ data.values() | join('/') }}"}}
"""
TASK = '{"rows": [{"amount": 1}, {"amount": 19.5}]}' + " " * 2000
ROW = f"1/19.5/{{{{ 7 * 7 }}}}/{len(TASK)}"
EXPECTED_OUTPUT = f'{ROW}; EUR {ROW} ["LIMIT", "LABEL"] true'

SCHEMA_GRAPH = """
graph:
  start: [Extract]
  nodes:
    - id: Extract
      type: agent
      config:
        provider: openai
        name: model
        output_schema: {type: object, properties: {amount: {type: number}}}
    - id: Receipt
      type: template
      config:
        text: "TEXT"
  edges:
    - {from: Extract, to: Receipt, condition: {type: expression, config: {if: "CONDITION"}}}
"""


def build_schema_graph(text="{{ data.amount }}", condition="data.amount > 5"):
    return SCHEMA_GRAPH.replace("TEXT", text).replace("CONDITION", condition)


def test_simulates_map_with_templates(tmp_path):
    (tmp_path / "graph.yaml").write_text(MAP_GRAPH)
    simulation = perdure.simulate("graph.yaml", TASK, project=tmp_path)
    assert (simulation.error, simulation.output) == (None, EXPECTED_OUTPUT)


async def test_runs_map_with_templates(run_graph):
    run, state = await run_graph(yaml.safe_load(MAP_GRAPH), TASK)
    assert (state.status, state.output) == ("completed", EXPECTED_OUTPUT)
    assert "data.amount > 5 is true (data.amount = 19.5)" in str(await run.why("Join"))


@pytest.mark.parametrize("failing_part", ["node", "edge"])
async def test_failure_has_expression_error_code(run_graph, failing_part):
    text, condition = ("{{ data.b }}", "true") if failing_part == "node" else ("{}", "data.b")
    nodes = [
        {"id": name, "type": "template", "config": {"text": template}}
        for name, template in {"A": text, "B": "ok", "Handler": "{{ data.code }}"}.items()
    ]
    edges = [
        {"from": "A", "to": "B", "condition": {"type": "expression", "config": {"if": condition}}},
        {"from": "A", "to": "Handler", "condition": {"type": "error"}},
    ]
    content = {"graph": {"start": ["A"], "end": ["Handler"], "nodes": nodes, "edges": edges}}
    _, state = await run_graph(content, '{"a": 1}')
    assert state.output == "expression_error"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"condition": "data.amout > 5"}, r":16: the edge .*'if'.*did you mean 'amount'"),
        ({"condition": "data.amount >"}, r":16: 'if' must be a valid expression"),
        ({"text": "{{ data.amout }}"}, r":14: node 'Receipt': 'text'.*did you mean 'amount'"),
        ({"text": "{{ sources.Extract.data.amout }}"}, r"did you mean 'amount'"),
        ({"text": "{{ sources.Extrat.text }}"}, r"did you mean 'Extract'"),
        ({"text": "{{ dta }}"}, r"did you mean 'data'"),
        ({"text": r"a\n{{ a b }}"}, r":14: node 'Receipt': 'text' .*syntax error in line 2"),
    ],
)
def test_validation_reports_template_errors(tmp_path, changes, expected):
    with pytest.raises(InvalidGraphError, match=expected):
        load_graph(tmp_path / "graph.yaml", project=tmp_path, text=build_schema_graph(**changes))


def test_guarded_field_may_be_missing(tmp_path):
    graph = build_schema_graph("{{ data.tax | default(0) }}", "data.tax is undefined or data.tax")
    (tmp_path / "graph.yaml").write_text(graph)
    assert perdure.simulate("graph.yaml", project=tmp_path).output == "0"


@pytest.mark.parametrize(
    ("expressions", "expected"),
    [
        (("data.a > 5", "data.a<=5"), True),
        (("data.a > 5", "data.a <= 6"), False),
        (("data.b or data.a > 5", "data.b or data.a <= 5"), False),
    ],
)
def test_preflight_recognizes_opposite_comparisons(expressions, expected):
    conditions = [{"type": "expression", "config": {"if": source}} for source in expressions]
    edges = [Edge(source="A", target="B", condition=condition) for condition in conditions]
    assert is_mutually_exclusive(*edges) is expected
