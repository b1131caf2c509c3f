"""The event count and byte size of workflow histories."""

from support.graphs import agent, edge, graph, keyword, literal, node
from support.workflow_handles import fetch_history_events


async def test_control_nodes_and_keyword_conditions_add_no_events(run_graph, client):
    def build_counter_loop(rounds):
        nodes = [
            literal("A", "again"),
            node("N", "loop_counter", max_iterations=rounds),
            literal("Z", "end"),
        ]
        self_edge = edge("A", "A", condition=keyword(any=["again"]))
        return graph(nodes, [self_edge, ("A", "N"), ("N", "A"), ("N", "Z")])

    (short_run, _), (long_run, state) = (
        await run_graph(build_counter_loop(2)),
        await run_graph(build_counter_loop(60)),
    )
    assert (state.output, state.steps["A"]) == ("end", 60)
    assert len(await fetch_history_events(client, long_run.id)) == len(
        await fetch_history_events(client, short_run.id)
    )


async def test_a_long_reply_is_routed_and_stored_once(run_graph, model, client):
    long_reply = "needle " + "x" * 50_000
    model.reply = lambda call: long_reply if call.system == "A" else str(len(call.texts[0]))
    edges = [
        edge("A", "B", condition=keyword(any=["needle"])),
        edge("A", "C", condition=keyword(none=["needle"])),
    ]
    run, state = await run_graph(graph([agent("A"), agent("C"), agent("B")], edges))
    assert (state.output, state.steps) == (str(len(long_reply)), {"A": 1, "B": 1})
    assert sum(event.ByteSize() for event in await fetch_history_events(client, run.id)) < 20_000


async def test_a_retained_conversation_is_not_rewritten_at_each_step(run_graph, model, client):
    model.reply = lambda call: f"{len(call.turns)} " + "x" * 900
    nodes = [agent("A", -1), node("N", "loop_counter", max_iterations=60), literal("Z", "end")]
    run, _ = await run_graph(
        graph(nodes, [edge("A", "A", carry_data=False), ("A", "N"), ("N", "A"), ("N", "Z")])
    )
    assert [len(call.turns) for call in model.calls] == list(range(1, 61))
    assert sum(event.ByteSize() for event in await fetch_history_events(client, run.id)) < 60 * 7000
    assert len((await run.steps("A.60"))[0].inputs) == 60
