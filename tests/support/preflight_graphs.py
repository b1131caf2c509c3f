"""Graph builders shared by the preflight tests."""

from itertools import pairwise

from support.graphs import (
    agent,
    edge,
    graph,
    keyword,
    node,
)

IF_OK, UNLESS_OK = keyword(any=["<OK>"]), keyword(none=["<OK>"])


def build_counter(id, limit):
    return node(id, "loop_counter", max_iterations=limit)


def build_agents(names):
    return [agent(name) for name in names]


def build_counted_review(limit=3):
    """A and B alternate until B outputs <OK>, for at most `limit` iterations."""
    return graph(
        [*build_agents("AB"), build_counter("N", limit), agent("Z")],
        [
            ("A", "B"),
            edge("B", "A", condition=UNLESS_OK),
            edge("B", "Z", condition=IF_OK),
            edge("B", "N", condition=UNLESS_OK),
            ("N", "A"),
            ("N", "Z"),
        ],
    )


def build_nested_loops(depth, length, limit):
    """Return `depth` nested loops of `length` agents, each with a counter of `limit`."""
    nodes, edges, first, last = [agent("core")], [], "core", "core"
    for level in range(depth):
        names = [f"n{level}-{index}" for index in range(length)]
        tail_id, counter_id = f"tail{level}", f"count{level}"
        nodes += [
            *build_agents(names),
            node(tail_id, "passthrough"),
            build_counter(counter_id, limit),
        ]
        edges += [*pairwise([*names, first]), (last, tail_id), (tail_id, counter_id)]
        edges += [(tail_id, names[0]), (counter_id, names[0])]
        first, last = names[0], counter_id
    return graph([*nodes, agent("Z")], [*edges, (last, "Z")], start=[first])


ITEMS_SPLIT = {"type": "json_path", "config": {"json_path": "items"}}
