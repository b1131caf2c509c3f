"""Iteration caps of loops."""

import pytest

from support.graphs import agent, node
from support.scheduler_driver import SchedulerDriver, build_graph


def build_counter_loop(limit, **options):
    nodes = [agent("a"), node("count", "loop_counter", max_iterations=limit), agent("out")]
    return build_graph(
        nodes, [("a", "count"), ("count", "a"), ("a", "a"), ("count", "out")], **options
    )


@pytest.mark.parametrize("options", [{}, {"max_iterations": 5}])
def test_cap_is_raised_to_the_counter_limit(options):
    state = SchedulerDriver(build_counter_loop(500, **options)).run_to_completion()
    assert (state.finish_counts["a"], state.finish_counts["out"], state.capped_loops) == (
        500,
        1,
        [],
    )


@pytest.mark.parametrize("counter_edges", [[("few", "many")], [("few", "sum"), ("sum", "many")]])
def test_cap_allows_for_chained_counters(counter_edges):
    counters = [node(name, "loop_counter", max_iterations=15) for name in ("few", "many")]
    edges = [("a", "a"), ("a", "few"), *counter_edges, ("many", "a"), ("many", "out")]
    state = SchedulerDriver(
        build_graph([agent("a"), agent("sum"), *counters, agent("out")], edges)
    ).run_to_completion()
    assert (state.finish_counts["a"], state.capped_loops, state.finish_counts["out"]) == (
        225,
        [],
        1,
    )


@pytest.mark.parametrize(("options", "rounds"), [({}, 100), ({"max_iterations": 7}, 7)])
def test_capped_loop_is_reported(options, rounds):
    plan = build_graph([agent("a"), agent("b")], [("a", "b"), ("b", "a")], **options)
    state = SchedulerDriver(plan).run_to_completion()
    assert state.finish_counts == {"a": rounds, "b": rounds}
    assert state.capped_loops == [f"the loop of 'a', 'b' hit its cap of {rounds} rounds"]
