"""Builders for graph files that both Perdure and ChatDev can load."""

from collections.abc import Iterable
from typing import Any

from benchmarks.replies import DIGEST_PATTERN, AgentSpec

type GraphElement = dict[str, Any]


def build_node(node_id: str, node_type: str, **config: Any) -> GraphElement:
    return {"id": node_id, "type": node_type, "config": config}


def build_agent(agent: AgentSpec, **config: Any) -> GraphElement:
    settings: GraphElement = {
        "provider": "openai",
        "name": "bench",
        "base_url": "${OPENAI_BASE_URL}",
        "api_key": "${OPENAI_API_KEY}",
        "role": str(agent),
    }
    if agent.tool_name:
        settings["tooling"] = [
            {"type": "function", "config": {"tools": [{"name": agent.tool_name}]}}
        ]
        settings["params"] = {"tool_loop_limit": agent.tool_turns + 1}
    return build_node(agent.name, "agent", **settings, **config)


def build_edge(source: str, target: str, **options: Any) -> GraphElement:
    return {"from": source, "to": target, **options}


def build_dynamic_edge(source: str, target: str, dynamic_type: str, **config: Any) -> GraphElement:
    """Build a dynamic edge that creates one unit per digest in the source's output."""
    split = {"type": "regex", "config": {"pattern": DIGEST_PATTERN.pattern}}
    return build_edge(
        source, target, dynamic={"type": dynamic_type, "split": split, "config": config}
    )


def build_graph(
    nodes: Iterable[GraphElement],
    edges: Iterable[GraphElement],
    start: list[str],
    end: str,
    **options: Any,
) -> GraphElement:
    structure = {"nodes": list(nodes), "edges": list(edges), "start": start, "end": [end]}
    return {
        "version": "0.4.0",
        "graph": {"id": "bench", "log_level": "ERROR", **structure, **options},
    }
