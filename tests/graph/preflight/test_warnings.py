"""Preflight warnings, and `validate --strict`."""

from itertools import pairwise

import pytest

import perdure
from support.graphs import (
    agent,
    chain,
    dynamic_edge,
    edge,
    graph,
    human,
    keyword,
    literal,
    node,
)
from support.preflight_graphs import (
    IF_OK,
    ITEMS_SPLIT,
    UNLESS_OK,
    build_agents,
    build_counted_review,
    build_counter,
    build_nested_loops,
)


def build_choice_condition(*names):
    return {"type": "choice", "config": {"any": list(names)}}


GRAPHS_BY_WARNING = {
    "node 'B' never runs: nothing that 'A' emits": graph(
        [literal("A", "hello"), agent("B")], [edge("A", "B", condition=IF_OK)]
    ),
    "node 'C' never runs: nothing that 'A' emits": graph(
        build_agents("AC"), [edge("A", "C", condition=keyword(any=["NOT OK"], none=["OK"]))]
    ),
    "node 'D' never runs: nothing that 'A' emits": graph(
        build_agents("AD"), [edge("A", "D", condition=build_choice_condition("yes"))]
    ),
    "'A', 'B' has no way out but its cap of 100": graph(
        build_agents("AB"), [("A", "B"), ("B", "A")]
    ),
    "'A', 'B', 'C' has no way out": graph(
        build_agents("ABC"),
        [
            ("A", "B"),
            edge("B", "A", condition=IF_OK),
            edge("B", "C", condition=UNLESS_OK),
            ("C", "A"),
        ],
    ),
    "'P', 'W' has no way out": graph(
        build_agents("PW"), [edge("P", "W", dynamic=dynamic_edge()), ("W", "P")]
    ),
    "with a timer it has no cap": graph(
        [*build_agents("AB"), node("T", "loop_timer")],
        [("A", "B"), ("B", "A"), ("B", "T"), ("T", "A")],
    ),
    "loop_counter 'N' lies outside the loop of 'A', 'B'": graph(
        [*build_agents("AB"), build_counter("N", 3)], [("A", "B"), ("B", "A"), ("B", "N")]
    ),
    "loop_timer 'T' lies outside the loop of 'A', 'B'": graph(
        [*build_agents("AB"), node("T", "loop_timer")], [("A", "B"), ("B", "A"), ("B", "T")]
    ),
    "loop_counter 'M' lies outside the loop of 'A', 'B'": graph(
        [*build_agents("OAB"), build_counter("M", 3), agent("Z")],
        [("O", "A"), ("A", "B"), ("B", "A"), ("B", "M"), ("M", "O"), ("M", "Z")],
    ),
    "'N' is in no loop": chain(agent("A"), build_counter("N", 2)),
    "entered at both 'A' and 'B'": graph(
        build_agents("SAB"),
        [("S", "A"), ("S", "B"), ("A", "B"), edge("B", "A", condition=UNLESS_OK)],
    ),
    "'not ACCEPT' contains it too": graph(
        [human("H"), agent("B")], [edge("H", "B", condition=keyword(none=["ACCEPT"]))]
    ),
    "'不同意' contains it too": graph(
        [human("H"), agent("B")], [edge("H", "B", condition=keyword(any=["同意"]))]
    ),
    "'disagree' contains it too": graph(
        [human("H"), *build_agents("BC")],
        [
            edge("H", "B", condition=keyword(any=["agree"])),
            edge("H", "C", condition=keyword(any=["disagree"])),
        ],
    ),
}


@pytest.mark.parametrize("expected_text", GRAPHS_BY_WARNING)
def test_defective_graph_has_exactly_one_warning(run_preflight, expected_text):
    [warning] = run_preflight(GRAPHS_BY_WARNING[expected_text]).warnings
    assert expected_text in warning.text
    assert not warning.is_error


VALID_GRAPHS = {
    "a map whose list becomes empty": graph(
        build_agents("PW"),
        [
            edge("P", "W", dynamic=dynamic_edge(split=ITEMS_SPLIT)),
            edge("W", "P", condition=keyword(regex=["^"])),
        ],
    ),
    "a tree that forwards its only unit": graph(
        [agent("A"), literal("L", "merged"), agent("B")],
        [edge("A", "L", dynamic=dynamic_edge("tree")), edge("L", "B", condition=IF_OK)],
    ),
    "a timer that only a wait starts": graph(
        [agent("A"), human("H"), node("T", "loop_timer", interrupt=True), agent("Z")],
        [("A", "H"), ("H", "A"), edge("H", "T", trigger=False), ("T", "A"), ("T", "Z")],
    ),
    "counted loop": build_counted_review(),
    "nested counters": build_nested_loops(3, 1, 2),
    "loop that terminates": graph(
        build_agents("AB"), [("A", "B"), edge("B", "A", condition=UNLESS_OK)]
    ),
    "loop that terminates after its inner one": graph(
        build_agents("OABZ"),
        [
            *pairwise("OABA"),
            edge("B", "Z", condition=IF_OK),
            edge("Z", "O", condition=UNLESS_OK),
        ],
    ),
    "one entry or the other": graph(
        build_agents("SXAB"),
        [
            edge("S", "X", condition=IF_OK),
            ("X", "A"),
            edge("S", "B", condition=UNLESS_OK),
            ("A", "B"),
            edge("B", "A", condition=UNLESS_OK),
        ],
    ),
    "data into a loop": graph(
        build_agents("SAB"),
        [
            ("S", "A"),
            edge("S", "B", trigger=False),
            ("A", "B"),
            edge("B", "A", condition=UNLESS_OK),
        ],
    ),
    "choices": graph(
        [human("H", choices=["yes", "no"]), agent("B")],
        [edge("H", "B", condition=build_choice_condition("yes"))],
    ),
    "negation excluded": graph(
        [human("H"), agent("B")],
        [edge("H", "B", condition=keyword(any=["agree"], none=["not agree", "disagree"]))],
    ),
    "a model's keyword": graph(
        build_agents("AB"), [edge("A", "B", condition=keyword(any=["ACCEPT"]))]
    ),
}


@pytest.mark.parametrize("name", VALID_GRAPHS)
def test_valid_graph_has_no_warning(run_preflight, name):
    assert run_preflight(VALID_GRAPHS[name]).warnings == []


def test_warning_location_is_in_the_subgraph_file(isolated_project, run_preflight):
    isolated_project.write_file(GRAPHS_BY_WARNING["'not ACCEPT' contains it too"], "inner.yaml")
    subgraph_node = {"id": "S", "type": "subgraph", "config": {"type": "file"}}
    subgraph_node["config"]["config"] = {"path": "inner.yaml"}
    [warning] = run_preflight(chain(subgraph_node)).warnings
    lines = (isolated_project.directory / warning.location.file).read_text().splitlines()
    assert lines[warning.location.line - 1].strip() == "- from: H"


def test_strict_treats_warnings_as_errors(isolated_project):
    file = isolated_project.write_file(GRAPHS_BY_WARNING["'N' is in no loop"])
    lenient = isolated_project.run_json_command("validate", file)
    assert (lenient["status"], len(lenient["warnings"])) == ("valid", 1)
    assert lenient["model_calls"] == {"best": 1, "worst": 1, "depends_on": []}
    strict = isolated_project.run_json_command("validate", file, "--strict")
    assert strict["status"] == "invalid"
    assert strict["error"] == lenient["warnings"][0].replace("warning: ", "")


def test_strict_allows_a_missing_api_key(isolated_project):
    file = isolated_project.write_file(chain(agent("A", api_key="${NO_SUCH_API_KEY}")))
    [warning] = perdure.validate(file, strict=True)
    assert "NO_SUCH_API_KEY" in warning.text
