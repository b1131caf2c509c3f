"""One graph with every node type and every kind of step, and its model replies."""

from support.agents import build_function_tooling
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
    subgraph,
)
from support.model import ModelReply, echo_request

TASK = "a b c d e"
_BLACKBOARD_MEMORIES = [{"name": "board"}]


def build_all_features_graph():
    nodes = [
        node("In", "passthrough"),
        agent("Map"),
        agent("Tree"),
        subgraph("Sub", chain(agent("Inner"), human("Ask"))),
        agent("Tools", tooling=build_function_tooling("save_file", "read_file_segment", "wait")),
        literal("Code", "print(open('notes.txt').read())"),
        node("Run", "python"),
        agent("Round", -1, memories=_BLACKBOARD_MEMORIES),
        node("Count", "loop_counter", max_iterations=3),
        node("Idle", "passthrough"),
        node("Timer", "loop_timer", max_duration=1),
        human("Approve", choices=["approve", "reject"], remind_every="1d"),
        agent("Join"),
    ]
    edges = [
        edge("In", "Map", dynamic=dynamic_edge(max_parallel=2)),
        edge("Map", "Tree", dynamic={"type": "tree", "config": {"group_size": 2}}),
        *(("In", name) for name in ("Sub", "Tools", "Round", "Idle")),
        edge("Tools", "Code", condition=keyword(regex=["sav.d"])),
        ("Code", "Run"),
        edge("Round", "Round", carry_data=False),
        *(("Round", "Count"), ("Count", "Round")),
        *(("Idle", "Idle"), ("Idle", "Timer"), ("Timer", "Idle")),
        ("Tree", "Approve"),
        *((name, "Join") for name in ("Tree", "Sub", "Run", "Count", "Timer", "Approve")),
    ]
    return graph(nodes, edges, memory=[{"name": "board", "type": "blackboard", "config": {}}])


def reply_to_all_features(call):
    if call.system != "Tools":
        return echo_request(call)
    rounds = [
        [("save_file", {"path": "notes.txt", "content": "kept " * 400})],
        [("read_file_segment", {"path": "notes.txt"})],
        [("wait", {"seconds": 0.3})],
    ]
    result_count = len(call.results)
    return ModelReply(calls=rounds[result_count]) if result_count < len(rounds) else "saved"


async def answer_until_finished(run):
    while (state := await run.result()).status == "waiting":
        request = state.requests[0]
        await run.answer("fine", choice=next(iter(request.choices), None), request=request.id)
    return state
