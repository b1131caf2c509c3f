import asyncio

import pytest

from perdure.errors import Invalid
from support.graphs import agent, chain, edge, graph, human, keyword, map_graph, node, subgraph
from support.model import ModelReply


async def explain_node(run, node_id):
    return str(await run.why(node_id))


def build_branching_graph():
    edges = [
        edge("Judge", "Pay", condition=keyword(any=["YES"])),
        edge("Judge", "Refuse", condition=keyword(none=["YES"])),
        edge("Judge", "Log", trigger=False),
        ("Pay", "Thank"),
    ]
    return graph([agent(node_id) for node_id in ("Judge", "Pay", "Thank", "Log", "Refuse")], edges)


async def test_skipped_node_is_traced_to_the_edge_that_did_not_fire(run_graph, project):
    run, _ = await run_graph(build_branching_graph(), "no")
    headline, upstream, cause = (await explain_node(run, "Thank")).splitlines()
    assert (headline, upstream) == ("Thank did not run:", "  Pay → Thank: Pay has not run")
    assert cause.startswith("  Judge.1 → Pay did not fire:") and "YES" in cause
    assert "it is a start node" in await explain_node(run, "Judge")
    assert "Judge.1 → Refuse fired" in await explain_node(run, "Refuse")
    assert "trigger: false" in await explain_node(run, "Log")
    assert (await asyncio.to_thread(project.run_json_command, "why", run.id, "Refuse"))["ran"] == 1
    with pytest.raises(Invalid, match="did you mean 'Thank'"):
        await explain_node(run, "Thanks")


async def test_loop_iterations_and_exit_are_explained(run_graph, model):
    model.script_replies("draft", "REDO", "draft", "fine")
    edges = [("Write", "Review"), edge("Review", "Write", condition=keyword(any=["REDO"]))]
    run, _ = await run_graph(graph([agent("Write"), agent("Review")], edges))
    lines = (await explain_node(run, "Write")).splitlines()
    assert lines[2].startswith("Write.2 ran in round 2") and "Review.1 → Write fired" in lines[3]
    assert lines[4] == "Write did not run again:" and "Review.2 → Write did not fire" in lines[5]


async def test_pending_nodes_of_an_open_run_are_explained(run_graph, model):
    model.reply = lambda call: ModelReply("no", status=401) if call.system == "Broken" else "ok"
    nodes = [agent("A"), human("Ask"), agent("Broken"), agent("Next"), node("Join", "passthrough")]
    edges = [("A", "Ask"), ("A", "Broken"), ("Broken", "Next"), ("Ask", "Join"), ("A", "Join")]
    run, _ = await run_graph(graph(nodes, edges))
    join_explanation = await explain_node(run, "Join")
    assert "Join has not run" in join_explanation and "Ask.1 waits for a person" in join_explanation
    assert "Join is triggered" in join_explanation
    assert "paused at Broken.1" in await explain_node(run, "Next")
    await run.cancel()
    assert "the run ended first: cancelled" in await explain_node(run, "Join")


async def test_nodes_inside_subgraphs_and_units_are_explained(run_graph):
    run, _ = await run_graph(map_graph(subgraph("Team", build_branching_graph())), "YES no")
    text = await explain_node(run, "Pay")
    assert text == await explain_node(run, "Team/Pay")
    assert "Team.1/unit-1/Pay.1 ran" in text and "Pay (in Team.1/unit-2) did not run" in text
    run, _ = await run_graph(chain(human("Ask"), subgraph("Team", build_branching_graph())))
    assert (await explain_node(run, "Pay")).startswith("Team has not run:\n  Ask.1 → Team")
