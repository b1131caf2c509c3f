"""Which nodes the scheduler starts, and when."""

import pytest

from perdure.errors import RunFailedError
from support.graphs import agent, edge, graph, keyword, node
from support.scheduler_driver import SchedulerDriver, build_graph


def test_fast_branch_does_not_wait_for_a_slow_branch():
    nodes = [agent(name) for name in ("s", "slow", "a", "b", "join")]
    edges = [("s", "slow"), ("s", "a"), ("a", "b"), ("b", "join"), ("slow", "join")]
    driver = SchedulerDriver(build_graph(nodes, edges))
    driver.finish("s")
    driver.finish("a")
    assert driver.running == {"slow", "b"}
    driver.finish("b")
    assert driver.running == {"slow"}


def test_no_node_starts_speculatively_after_a_possible_loop_exit():
    nodes = [agent(name) for name in ("s", "gate", "a", "b", "out")]
    edges = [("s", "gate"), ("s", "a"), ("a", "b"), ("b", "s"), ("gate", "s"), ("gate", "out")]
    driver = SchedulerDriver(build_graph(nodes, edges))
    driver.finish("s")
    driver.finish("a")
    assert driver.running == {"gate"}
    assert "b" not in driver.run_to_completion().finish_counts


@pytest.mark.parametrize(("tool", "starts_early"), [("save_file", False), ("list_directory", True)])
def test_nodes_that_share_files_keep_layer_order_unless_both_read(load_content, tool, starts_early):
    def build_tool_agent(name, tool):
        return agent(name, tooling=[{"type": "function", "config": {"tools": [{"name": tool}]}}])

    nodes = [
        agent("s"),
        build_tool_agent("first", tool),
        agent("a"),
        build_tool_agent("later", "list_directory"),
    ]
    driver = SchedulerDriver(
        load_content(graph(nodes, [("s", "first"), ("s", "a"), ("a", "later")])).plan.graph
    )
    driver.finish("s")
    driver.finish("a")
    assert ("later" in driver.running) == starts_early


def test_loop_starts_before_a_data_dependency_of_a_later_member_finishes():
    nodes = [agent(name) for name in ("s", "research", "writer", "critic")]
    edges = [("s", "research"), ("s", "writer"), ("writer", "critic"), ("critic", "writer")]
    driver = SchedulerDriver(
        build_graph(nodes, [*edges, edge("research", "critic", trigger=False)])
    )
    driver.finish("s")
    driver.finish("writer", "draft")
    assert driver.running == {"research"}
    driver.finish("research", "facts")
    assert [message.text for message in driver.scheduler.get_inbox("critic")] == ["facts", "draft"]


def test_loop_successor_does_not_wait_for_a_member_that_cannot_reach_it():
    nodes = [agent(name) for name in ("s", "gate", "slow", "out")]
    edges = [("s", "gate"), ("s", "slow"), ("slow", "s"), ("gate", "s"), ("gate", "out")]
    driver = SchedulerDriver(build_graph(nodes, edges))
    driver.finish("s")
    driver.finish("gate")
    assert driver.running == {"slow", "out"}


def test_loop_with_two_entries_fails_and_names_both():
    nodes = [agent(name) for name in "sab"]
    with pytest.raises(RunFailedError, match="'a', 'b'"):
        SchedulerDriver(
            build_graph(nodes, [("s", "a"), ("s", "b"), ("a", "b"), ("b", "a")])
        ).run_to_completion()


def test_self_edge_inside_a_loop_is_an_inner_loop():
    edges = [
        ("a", "b"),
        edge("b", "b", condition=keyword(any=["again"])),
        edge("b", "count", condition=keyword(none=["again"])),
        edge("b", "a", condition=keyword(none=["again"])),
        ("count", "out"),
        ("count", "a"),
    ]
    nodes = [agent("a"), agent("b"), node("count", "loop_counter", max_iterations=2), agent("out")]
    state = SchedulerDriver(build_graph(nodes, edges)).run_to_completion(
        lambda _, count: "again" if count % 3 else "done"
    )
    assert state.finish_counts == {"a": 2, "b": 6, "count": 2, "out": 1}


def test_voting_ignores_edges_and_blank_answers_and_breaks_ties_by_order():
    plan = build_graph([agent(name) for name in "abcde"], [("a", "b")], is_majority_voting=True)
    driver = SchedulerDriver(plan)
    assert driver.running == set("abcde")
    for name, text in {"e": "late", "d": "early", "c": " ", "b": " ", "a": ""}.items():
        driver.finish(name, text)
    assert [message.text for message in driver.state.get_result(plan)] == ["early"]
