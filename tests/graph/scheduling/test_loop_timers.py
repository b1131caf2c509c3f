"""Scheduling of loops with a `loop_timer`."""

import pytest

from support.graphs import agent, edge, human, keyword, node
from support.scheduler_driver import TASK, SchedulerDriver, build_graph


def build_timer_loop(first, **config):
    nodes = [first, node("timer", "loop_timer", max_duration=2, **config), agent("out")]
    return build_graph(nodes, [("a", "timer"), ("timer", "a"), ("a", "a"), ("timer", "out")])


def test_loop_with_a_timer_has_no_default_cap():
    driver = SchedulerDriver(build_timer_loop(agent("a"), duration_unit="days"))
    while "out" not in driver.running:
        driver.now += 600
        driver.finish(min(driver.running))
    assert (driver.state.finish_counts["a"], driver.state.capped_loops) == (145, [])


def test_idle_loop_sleeps_until_the_timer_deadline():
    driver = SchedulerDriver(build_timer_loop(node("a", "passthrough")))
    assert driver.run_to_completion().finish_counts == {"a": 1, "timer": 1}
    assert driver.scheduler.list_wake_times() == [2]
    driver.now = 2
    driver.scheduler.advance(2)
    assert driver.run_to_completion().finish_counts == {"a": 2, "timer": 2, "out": 1}


def test_idle_loop_processes_timer_output_before_sleeping_again():
    nodes = [node("a", "passthrough"), node("timer", "loop_timer", max_duration=2), agent("out")]
    timeout_edge = edge("a", "out", condition=keyword(any=["limit"]))
    driver = SchedulerDriver(
        build_graph(nodes, [("a", "a"), ("a", "timer"), ("timer", "a"), timeout_edge])
    )
    driver.run_to_completion()
    driver.now = 2
    driver.scheduler.advance(2)
    assert "out" in driver.run_to_completion().finish_counts


def test_human_node_restarts_immediately_after_a_timer_interrupt():
    nodes = [human("a"), node("timer", "loop_timer", max_duration=2, interrupt=True)]
    driver = SchedulerDriver(build_graph(nodes, [("a", "timer"), ("timer", "a")]))
    scheduler, driver.now = driver.scheduler, 2
    scheduler.get_tally("timer").deadline = 2
    scheduler.interrupt_loop("timer")
    assert scheduler.advance(2) == ["timer"]
    driver.finish("timer")
    assert (driver.running, scheduler.list_wake_times()) == ({"a"}, [])


def test_counter_ends_an_idle_timer_loop():
    nodes = [
        node("a", "passthrough"),
        node("timer", "loop_timer"),
        node("count", "loop_counter", max_iterations=4),
        agent("out"),
    ]
    edges = [("a", "a"), ("a", "timer"), ("timer", "a"), ("a", "count"), ("count", "a")]
    assert (
        SchedulerDriver(build_graph(nodes, [*edges, ("count", "out")]))
        .run_to_completion()
        .finish_counts["out"]
        == 1
    )


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, ["", "", "limit", "", "limit"]),
        ({"reset_on_emit": False}, ["", "", "limit", "limit", "limit"]),
        ({"passthrough": True}, ["task", "task", "limit", "task", "limit"]),
        ({"passthrough": True, "reset_on_emit": False}, ["task", "task", "limit", "task", "task"]),
    ],
)
def test_timer_output_follows_reset_on_emit_and_passthrough(config, expected):
    scheduler = SchedulerDriver(build_timer_loop(human("a"), message="limit", **config)).scheduler
    timer, tally = scheduler.graph_index.nodes["timer"].config, scheduler.get_tally("timer")
    outputs = [
        "".join(message.text for message in timer.decide(TASK, tally, now)) for now in range(5)
    ]
    assert outputs == expected
