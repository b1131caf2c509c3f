"""Minimum and maximum model call counts."""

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
    literal,
    map_graph,
    node,
    subgraph,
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

TOOLS = [{"type": "function", "config": {"tools": [{"name": "save_file"}]}}]


def build_deadline_graph(*edges):
    """Return a loop of agent A and human H with an interrupting timer T, plus `edges`."""
    timer = node("T", "loop_timer", interrupt=True)
    nodes = [agent("A"), human("H"), timer, build_counter("N", 2), agent("Z")]
    return graph(nodes, [("A", "H"), ("H", "A"), ("H", "N"), ("N", "A"), ("N", "Z"), *edges])


THINKING = {"type": "reflection", "config": {"reflection_prompt": "again"}}
CALL_BOUND_CASES = {
    "chain": (chain(*build_agents("ABC")), 3, 3),
    "reflection": (chain(agent("A", thinking=THINKING)), 2, 2),
    "tools": (chain(agent("A", tooling=TOOLS, params={"tool_loop_limit": 4})), 1, 5),
    "voting": (graph(build_agents("ABC"), is_majority_voting=True), 3, 3),
    "counter or keyword": (build_counted_review(), 3, 7),
    "cap": (graph(build_agents("AB"), [("A", "B"), edge("B", "A", condition=UNLESS_OK)]), 2, 200),
    "nested counters": (build_nested_loops(2, 1, 3), 22, 22),
    "subgraph": (chain(agent("A"), subgraph("S", build_counted_review())), 4, 8),
    "known units": (
        graph([literal("L", "a b c d"), agent("W")], [edge("L", "W", dynamic=dynamic_edge())]),
        4,
        4,
    ),
    "known tree": (
        graph(
            [literal("L", "a b c d"), agent("W")], [edge("L", "W", dynamic=dynamic_edge("tree"))]
        ),
        3,
        3,
    ),
    "units that never arrive": (
        graph(
            [literal("L", "a b c d"), agent("W")],
            [edge("L", "W", dynamic=dynamic_edge(), carry_data=False)],
        ),
        1,
        4,
    ),
    "units that are cleared": (
        graph(
            [literal("L", "a b c d"), literal("M", "e"), agent("W")],
            [
                ("L", "M"),
                edge("L", "W", dynamic=dynamic_edge()),
                edge("M", "W", clear_context=True),
            ],
        ),
        1,
        4,
    ),
    "a counter that even an empty map triggers": (
        graph(
            [agent("A"), node("M", "passthrough"), build_counter("N", 2), agent("Z")],
            [
                ("A", "A"),
                edge("A", "M", dynamic=dynamic_edge(split=ITEMS_SPLIT)),
                ("M", "N"),
                ("N", "A"),
                ("N", "Z"),
            ],
        ),
        3,
        3,
    ),
    "a counter behind a map that may be empty": (
        graph(
            [agent("A"), node("M", "passthrough"), build_counter("N", 2), agent("Z")],
            [
                ("A", "A"),
                edge("A", "M", dynamic=dynamic_edge(split=ITEMS_SPLIT)),
                edge("M", "N", condition=IF_OK),
                ("N", "A"),
                ("N", "Z"),
            ],
        ),
        3,
        101,
    ),
    "a timer that exits the loop": (build_deadline_graph(("H", "T"), ("T", "A"), ("T", "Z")), 2, 3),
    "a timer that skips the counter": (build_deadline_graph(("H", "T"), ("T", "A")), 3, None),
    "units from the task": (map_graph(agent("W")), 1, None),
}


@pytest.mark.parametrize("name", CALL_BOUND_CASES)
def test_call_bounds_match_the_expected_values(run_preflight, name):
    content, best, worst = CALL_BOUND_CASES[name]
    calls = run_preflight(content).calls
    assert (calls.best, calls.worst) == (best, worst)
    assert bool(calls.depends_on) == (worst is None)


async def test_real_runs_reach_both_call_bounds(project, model, run_graph):
    calls = perdure.preflight(project.write_file(build_counted_review())).calls
    assert model.paths == []
    model.script_replies("<OK>")
    await run_graph(build_counted_review())
    assert len(model.calls) == calls.best
    model.script_replies("again")
    await run_graph(build_counted_review())
    assert len(model.calls) == calls.best + calls.worst


def test_call_bounds_of_5000_nodes_in_six_nested_loops(run_preflight):
    report = run_preflight(build_nested_loops(6, 832, 10))
    assert report.warnings == []
    expected = 1 + 10**6 + sum(832 * 10**level for level in range(1, 7))
    assert (report.calls.best, report.calls.worst) == (expected, expected)


def test_too_deeply_nested_loops_have_no_upper_bound(run_preflight):
    names = [f"n{index}" for index in range(2000)]
    back_edges = [edge(later, earlier, condition=UNLESS_OK) for earlier, later in pairwise(names)]
    assert (
        run_preflight(graph(build_agents(names), [*pairwise(names), *back_edges])).calls.worst
        is None
    )
