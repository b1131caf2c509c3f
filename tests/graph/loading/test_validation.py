"""Errors and warnings of the loader, with their locations."""

import textwrap

import yaml

from perdure.graph.format import Plan
from support.graph_yaml import MINIMAL_YAML, build_file_subgraph
from support.graphs import agent, chain, dynamic_edge, edge, graph, keyword, literal


def test_all_errors_are_reported_with_line_numbers(get_load_errors):
    text = """\
        graph:
          start: [A, Missing]
          nodes:
            - id: A
              type: agnet
            - id: B
              type: loop_counter
              config: {max_iterations: many}
            - id: B
              type: literal
              config:
                content: ${NOWHERE}
          edges:
            - from: A
              to: B
              conditon: code_fail
            - {from: B, to: A, condition: code_fial}
            - {from: B, to: C}
            - from: A
              to: A
              condition: {type: keyword, config: {regex: ['(']}}
        """
    error_lines = get_load_errors(textwrap.dedent(text))
    expected = [
        (2, "unknown node 'Missing'"),
        (5, "did you mean 'agent'?"),
        (8, "'max_iterations' must be a whole number, not 'many'"),
        (9, "the id 'B' is taken at graph.yaml:6"),
        (12, "${NOWHERE} is not set"),
        (16, "did you mean 'condition'?"),
        (17, "did you mean 'code_fail'?"),
        (18, "unknown node 'C'"),
        (21, "bad regex '('"),
    ]
    assert len(error_lines) == len(expected)
    for line, (line_number, expected_text) in zip(error_lines, expected, strict=True):
        assert line.startswith(f"graph.yaml:{line_number}: ") and expected_text in line


def test_unknown_key_without_a_close_match_is_a_warning(load_content):
    [warning] = load_content(MINIMAL_YAML + "      colour_hint: red\n").warnings
    assert str(warning).startswith("graph.yaml:15: warning: unknown key 'colour_hint'")


def test_budget_with_a_decimal_comma_is_rejected(load_content, get_load_errors):
    assert load_content(chain(agent("A"), budget="$10,500")).plan.graph.budget.dollars == 10_500
    assert "is not a budget" in get_load_errors(chain(agent("A"), budget="$0,500"))[0]


def test_empty_string_config_is_an_empty_config(load_content, get_load_errors):
    def build_split_graph(type):
        dynamic = dynamic_edge(split={"type": type, "config": ""})
        return graph([agent("A"), agent("B")], [edge("A", "B", dynamic=dynamic)])

    plan = load_content(build_split_graph("attachment")).plan
    assert Plan.model_validate_json(plan.encode()) == plan
    assert "'pattern' needs a value" in get_load_errors(build_split_graph("regex"))[0]


def test_unknown_functions_and_regex_groups_are_load_errors(get_load_errors):
    extract = {"type": "regex_extract", "config": {"pattern": "(a)", "group": 2}}
    edges = [
        edge("A", "B", condition="false"),
        edge("B", "A", process={"type": "function", "config": {"name": "nowhere"}}),
        edge("A", "A", process=extract),
        edge("B", "B", condition=keyword(regex=["(a{9999}){9999}"])),
    ]
    error_lines = get_load_errors(graph([agent("A"), agent("B")], edges))
    causes = ["without quotes", "unknown function 'nowhere'", "has no group 2", "repeats more than"]
    assert [cause in line for cause, line in zip(causes, error_lines, strict=True)] == [True] * 4


def test_sibling_subgraph_file_and_overrides_take_precedence(load_content, tmp_path):
    for directory in ("graphs", "yaml_instance"):
        (tmp_path / directory).mkdir()
        child = {
            "vars": {"A": "child", "B": "child"},
            **chain(literal("L", directory + " ${A} ${B} ${C}")),
        }
        (tmp_path / directory / "child.yaml").write_text(yaml.safe_dump(child))
    parent = {"vars": dict.fromkeys("ABC", "parent"), **chain(build_file_subgraph("child.yaml"))}
    [subgraph_plan] = load_content(
        parent, "graphs/parent.yaml", overrides={"A": "caller"}
    ).plan.subgraphs.values()
    assert subgraph_plan.nodes[0].config.content == "graphs caller child parent"


def test_circular_subgraph_include_is_an_error(get_load_errors, tmp_path):
    (tmp_path / "child.yaml").write_text(
        yaml.safe_dump(chain(build_file_subgraph("graph.yaml"))["graph"])
    )
    [line] = get_load_errors(chain(build_file_subgraph("child.yaml")))
    assert line.startswith("child.yaml:") and "graph.yaml -> child.yaml -> graph.yaml" in line


def test_duplicate_edges_merge_and_conflicting_edges_report_both_lines(
    load_content, get_load_errors
):
    base_yaml = MINIMAL_YAML.rpartition("      condition")[0]
    duplicate_edge = "    - {from: 1, to: NO, trigger: true, condition: 'true', process: null}\n"
    assert len(load_content(base_yaml + duplicate_edge).plan.graph.edges) == 1
    [line] = get_load_errors(base_yaml + duplicate_edge.replace("trigger: true", "trigger: false"))
    assert line.startswith("graph.yaml:14: ") and "graph.yaml:12" in line


def test_dynamic_edges_into_one_node_must_match_after_defaults(load_content, get_load_errors):
    def build_join_graph(second_dynamic):
        edges = [edge("A", "C", dynamic={"type": "map"}), edge("B", "C", dynamic=second_dynamic)]
        return graph([agent(name) for name in "ABC"], edges, start=["A", "B"])

    assert (
        load_content(
            build_join_graph(dynamic_edge(split={"type": "message"}, max_parallel=10))
        ).warnings
        == []
    )
    assert (
        "disagree"
        in get_load_errors(
            build_join_graph(dynamic_edge(split={"type": "message"}, max_parallel=2))
        )[0]
    )


def test_unreachable_and_untriggered_nodes_are_warnings(load_content):
    text = MINIMAL_YAML.replace(
        "  edges:", "    - {id: Lost, type: passthrough}\n  end: NO\n  edges:"
    )
    untriggered, unreachable = map(str, load_content(text + "      trigger: false\n").warnings)
    assert untriggered.startswith("graph.yaml:8: warning: node 'NO' never runs: no edge into it")
    assert unreachable.startswith("graph.yaml:11: warning: node 'Lost' never runs: it is unreach")
