"""Loading, preflight and drawing of error edges, node timeouts and fallback models."""

import pytest

import perdure
from perdure.drawing.diagram import Diagram
from support.error_graphs import build_handled_graph, error_edge
from support.graphs import agent, chain, edge, graph, literal


def test_an_unknown_code_is_rejected(get_load_errors):
    [error] = get_load_errors(build_handled_graph(agent("A"), any=["timeuot"]))
    assert "timeout" in error


def test_a_condition_that_passes_no_code_is_rejected(get_load_errors):
    [error] = get_load_errors(build_handled_graph(agent("A"), any="timeout", none="timeout"))
    assert "excludes every code" in error


@pytest.mark.parametrize("timeout", [0, -1, "soon", "4000d"])
def test_an_invalid_timeout_is_rejected(get_load_errors, timeout):
    [error] = get_load_errors(chain(agent("A") | {"timeout": timeout}))
    assert "node 'A'" in error and "duration" in error


def test_an_ordinary_and_an_error_edge_may_join_the_same_nodes(load_content):
    edges = [edge("A", "B"), error_edge("A", "B", any=["timeout"])]
    plan = load_content(graph([agent("A"), agent("B")], edges)).plan
    assert [item.label for item in Diagram(plan).edges] == ["", "error: timeout"]


def test_unused_settings_are_not_stored(load_content):
    [node] = load_content(chain(agent("A"))).plan.graph.nodes
    assert not {"timeout", "fallback"} & {*node.model_dump(), *node.config.model_dump()}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ("http://127.0.0.1:1/v1", True, {"temperature": 0, "seed": 1})),
        ({"params": {"seed": 2}}, ("http://127.0.0.1:1/v1", True, {"temperature": 0, "seed": 2})),
        ({"base_url": "http://127.0.0.1:2"}, ("http://127.0.0.1:2", False, {"temperature": 0})),
        ({"provider": "gemini"}, (None, False, {"temperature": 0})),
    ],
)
def test_a_fallback_inherits_the_key_only_on_the_same_server(load_content, settings, expected):
    primary = agent(
        "A",
        base_url="http://127.0.0.1:1/v1",
        api_key="${SOME_KEY}",
        params={"temperature": 0, "seed": 1},
        fallback=[{"name": "backup", **settings}],
    )
    _, fallback = load_content(chain(primary)).plan.graph.nodes[0].config.list_model_configs()
    assert (fallback.base_url, bool(fallback.api_key), fallback.params) == expected


@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [({"provider": "none"}, "provider"), ({"params": {"timeout": "x"}}, "timeout")],
)
def test_invalid_fallback_settings_are_rejected(get_load_errors, settings, expected_text):
    [error] = get_load_errors(chain(agent("A", fallback=[{"name": "backup", **settings}])))
    assert expected_text in error


def test_call_bounds_include_fallbacks_and_the_path_of_an_error(isolated_project):
    content = build_handled_graph(agent("A", fallback=[{"name": "b"}, {"name": "c"}]))
    bounds = perdure.preflight(isolated_project.write_file(content)).calls
    assert (bounds.best, bounds.worst) == (1, 4)


def test_a_retry_loop_over_an_error_edge_has_no_warning(isolated_project):
    nodes = [agent("A"), literal("Retry", "again"), agent("B")]
    content = graph(nodes, [error_edge("A", "Retry"), ("Retry", "A"), ("A", "B")], max_iterations=3)
    report = perdure.preflight(isolated_project.write_file(content))
    assert (list(report.warnings), report.calls.worst) == ([], 4)
