"""Generates replies for the nodes that have none in the script."""

from collections.abc import Sequence
from copy import replace
from typing import Any

from perdure.core.messages import Message
from perdure.graph.edges.conditions import FunctionCondition, KeywordCondition
from perdure.graph.edges.evaluation import evaluate_edge
from perdure.graph.format import Edge
from perdure.simulation.script import ScriptedReply

PLACEHOLDER_PREFIX = "[simulated"
_KEYWORDS_BY_CONDITION = frozendict(
    should_stop_loop="Verdict: STOP",
    need_reflection_loop="Verdict: STOP",
    contains_keyword="trigger",
    not_contains_keyword="trigger",
)
_MAX_SCHEMA_DEPTH = 8


def build_schema_placeholder(node_id: str, schema: dict[str, Any]) -> ScriptedReply:
    """Return a reply whose JSON has the shape of `schema`."""
    return ScriptedReply(data=_build_sample_value(schema, schema, _format_placeholder(node_id), 0))


def build_text_placeholders(node_id: str, edges: Sequence[Edge]) -> list[ScriptedReply]:
    """Return one reply per distinct route over `edges`. A reply that triggers no edge is last."""
    base_text = _format_placeholder(node_id)
    tested_edges = [
        replace(edge, process=None)
        for edge in edges
        if edge.trigger and _has_builtin_condition(edge)
    ]
    keywords = [keyword for edge in tested_edges for keyword in _get_condition_keywords(edge)]
    replies_by_route: dict[tuple[bool, ...], ScriptedReply] = {}
    for text in [base_text, *(f"{base_text} {keyword}" for keyword in keywords)]:
        route = tuple(evaluate_edge(edge, Message(), text).has_fired for edge in tested_edges)
        replies_by_route.setdefault(route, ScriptedReply(text=text))
    routes = sorted(replies_by_route, key=lambda route: not any(route))
    return [replies_by_route[route] for route in routes]


def _format_placeholder(node_id: str) -> str:
    return f"{PLACEHOLDER_PREFIX} reply of {node_id}]"


def _has_builtin_condition(edge: Edge) -> bool:
    rule = edge.condition and edge.condition.config
    is_built_in = isinstance(rule, FunctionCondition) and not rule.in_catalog
    return rule is None or isinstance(rule, KeywordCondition) or is_built_in


def _get_condition_keywords(edge: Edge) -> Sequence[str]:
    rule = edge.condition and edge.condition.config
    if isinstance(rule, KeywordCondition):
        return (*rule.any[:1], *rule.none[:1])
    keyword = _KEYWORDS_BY_CONDITION.get(getattr(rule, "name", ""))
    return [keyword] if keyword else []


def _build_sample_value(schema: Any, root: dict[str, Any], text: str, depth: int) -> Any:
    """Return a value with the shape of `schema`. `root` resolves `$ref`; strings are `text`."""
    if not isinstance(schema, dict) or depth > _MAX_SCHEMA_DEPTH:
        return None
    if allowed_values := [schema["const"]] if "const" in schema else schema.get("enum"):
        return allowed_values[0]
    if alternatives := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return _build_sample_value(alternatives[0], root, text, depth + 1)
    if "$ref" in schema:
        definitions = {**root.get("definitions", {}), **root.get("$defs", {})}
        return _build_sample_value(
            definitions.get(schema["$ref"].rpartition("/")[2]), root, text, depth + 1
        )
    type_name = schema.get("type", "object")
    type_name = type_name[0] if isinstance(type_name, list) else type_name
    if type_name == "object":
        fields = schema.get("properties", {}).items()
        return {name: _build_sample_value(field, root, text, depth + 1) for name, field in fields}
    if type_name == "array":
        return [_build_sample_value(schema.get("items"), root, text, depth + 1)] * 2
    return {"string": text, "boolean": True, "null": None}.get(type_name, schema.get("minimum", 1))
