"""The `loop_timer` node: durable timers and `interrupt`."""

import asyncio
import time

import pytest

from support.graphs import agent, chain, edge, graph, human, node, subgraph
from support.workflow_handles import fetch_history_events


def build_timer_loop(worker, **config):
    timer = node("Timer", "loop_timer", **config)
    edges = [
        (worker["id"], worker["id"]),
        (worker["id"], "Timer"),
        ("Timer", worker["id"]),
        ("Timer", "Z"),
    ]
    return graph([worker, timer, node("Z", "passthrough")], edges)


@pytest.mark.parametrize("reset_on_emit", [True, False])
async def test_a_timer_that_already_fired_still_interrupts_a_later_request(
    project, client, model, reset_on_emit
):
    # The second reply takes longer than `max_duration`, so the timer fires before `Ask` runs.
    model.reply = lambda call: time.sleep(1.2 * (len(model.calls) == 2)) or call.system
    timer = node("Clock", "loop_timer", max_duration=1, interrupt=True, reset_on_emit=reset_on_emit)
    nodes = [agent("Draft"), node("Twice", "loop_counter", max_iterations=2), human("Ask"), timer]
    nodes += [node("Beside", "passthrough"), agent("Late")]
    edges = [("Draft", "Draft"), ("Draft", "Twice"), ("Twice", "Ask"), ("Ask", "Draft")]
    edges += [("Draft", "Beside"), ("Beside", "Clock"), edge("Clock", "Draft", trigger=False)]
    run = await client.start(project.write_file(graph(nodes, [*edges, ("Clock", "Late")])), "task")
    state = await asyncio.wait_for(run.ending(), 30)
    assert (state.status, state.output) == ("completed", "Late")
    assert len(await run.steps("Ask")) == 1


async def test_an_idle_loop_sleeps_on_a_durable_timer(run_graph, client):
    run, state = await run_graph(build_timer_loop(node("A", "passthrough"), max_duration=1.5))
    assert (state.output, state.steps["A"]) == ("Time limit reached (1.5 seconds)", 2)
    assert any(
        event.HasField("timer_fired_event_attributes")
        for event in await fetch_history_events(client, run.id)
    )


@pytest.mark.parametrize(
    "requesting_node",
    [human("H"), subgraph("H", chain(human("Inner")))],
    ids=["top_level", "subgraph"],
)
async def test_an_interrupting_timer_withdraws_the_open_request(project, client, requesting_node):
    run = await client.start(
        project.write_file(
            build_timer_loop(requesting_node, max_duration=1, interrupt=True, message="late")
        )
    )
    state = await asyncio.wait_for(run.ending(), 60)
    assert (state.output, state.requests, state.steps) == ("late", (), {"Timer": 1, "Z": 1})
    assert "withdrawn" in [event.kind async for event in run.events()]


async def test_an_interrupted_subgraph_keeps_its_journal_when_the_run_ends(project, client):
    requesting_node = subgraph("H", chain(agent("A"), human("Inner")))
    run = await client.start(
        project.write_file(build_timer_loop(requesting_node, max_duration=1, interrupt=True))
    )
    state = await asyncio.wait_for(run.ending(), 60)
    assert (state.usage.calls, [step.id for step in await run.steps("A")]) == (1, ["H.1/A.1"])
