"""Helpers for the tests of error edges and node timeouts."""

from support.graphs import agent, edge, graph, node
from support.project import wait_until


def error_edge(source, target, **config):
    return edge(source, target, condition={"type": "error", "config": config})


def build_handled_graph(failing_node, **config):
    """Build a graph in which `Next` gets the node's outputs, and `Handler` outputs its errors."""
    node_id = failing_node["id"]
    return graph(
        [failing_node, agent("Next"), node("Handler", "passthrough")],
        [(node_id, "Next"), error_edge(node_id, "Handler", **config)],
        end=["Handler", "Next"],
    )


def add_fan_out(content, dynamic):
    """Make the start node of `content` run for the units that `dynamic` splits from the task."""
    body = content["graph"]
    return graph(
        [node("In", "passthrough"), *body["nodes"]],
        [edge("In", body["start"][0], dynamic=dynamic), *body["edges"]],
        end=body["end"],
    )


async def wait_for_status(run, status):
    async def has_status():
        return (await run.result()).status == status

    await wait_until(has_status)
    return await run.result()
