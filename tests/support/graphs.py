"""Builders for the dicts of a graph file."""

from itertools import pairwise


def node(id, type, context_window=0, **config):
    return {"id": id, "type": type, "config": config, "context_window": context_window}


def agent(id, context_window=0, **config):
    """The system prompt is `id`, so `echo_request` replies `id(input|input)`."""
    return node(
        id, "agent", context_window, **{"provider": "openai", "name": "m", "role": id, **config}
    )


def human(id, **config):
    return node(id, "human", **config)


def literal(id, content):
    return node(id, "literal", content=content)


def subgraph(id, inner_graph):
    return {
        "id": id,
        "type": "subgraph",
        "config": {"type": "config", "config": inner_graph["graph"]},
    }


def edge(source, target, **options):
    return {"from": source, "to": target, **options}


def keyword(**config):
    return {"type": "keyword", "config": config}


def dynamic_edge(type="map", pattern=r"\S+", split=None, **config):
    """Build a `dynamic` config that creates one unit per match of `pattern`."""
    split = split or {"type": "regex", "config": {"pattern": pattern}}
    return {"type": type, "split": split, "config": config}


def graph(nodes, edges=(), **options):
    """`start` and `end` default to the first and last node. An edge may be a pair of ids."""
    edges = [edge(*item) if isinstance(item, tuple) else item for item in edges]
    defaults = {"start": [nodes[0]["id"]], "end": [nodes[-1]["id"]]}
    return {"graph": {**defaults, "nodes": list(nodes), "edges": edges, **options}}


def chain(*nodes, **options):
    ids = [item["id"] for item in nodes]
    return graph(nodes, list(pairwise(ids)), **options)


def map_graph(unit_node, **config):
    """Build a graph that runs `unit_node` once per word of the task."""
    return graph(
        [node("In", "passthrough"), unit_node],
        [edge("In", unit_node["id"], dynamic=dynamic_edge(**config))],
    )
