"""Checks the names and fields that templates read, against the schemas of their sources."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from perdure.expressions.operators import get_field
from perdure.expressions.rendering import format_path
from perdure.graph.config.base import Config, LoadContext, format_unknown_name_error
from perdure.graph.config.source import SourceLocation, YamlSequence, find_location
from perdure.graph.config.templates import iterate_templates
from perdure.graph.edges.splitters import MessageSplitter
from perdure.graph.format import Edge, Graph, Node
from perdure.graph.loading.checks import ParsedGraph

_EDGE_NAMES = ("text", "data", "files", "task", "run", "vars", "unit")
_NODE_NAMES = (*_EDGE_NAMES, "inputs", "sources")
_OPEN_KEYWORDS = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "if")

type _Path = Sequence[str | int]
type _Schema = Mapping[str, Any] | None


def check_template_fields(
    graph: Graph, parsed_graph: ParsedGraph, load_context: LoadContext
) -> None:
    """Report each name that no template variable has, and each field that a schema lacks."""
    incoming_edges: dict[str, list[Edge]] = defaultdict(list)
    for edge, location in parsed_graph.edges:
        incoming_edges[edge.target].append(edge)
        schema = _get_source_schema(edge, parsed_graph)
        for config in (rule.config for rule in (edge.condition, edge.process) if rule):
            for key, path in _iterate_required_paths(config):
                if problem := _check_path(path, _EDGE_NAMES, {edge.source: schema}):
                    load_context.add_error(
                        location, f"the edge {edge}: '{key}' reads {format_path(path)}: {problem}"
                    )
    for node in graph.nodes:
        for key, path in _iterate_required_paths(node.config):
            if problem := _check_node_path(
                path, node, incoming_edges[node.id], graph, parsed_graph
            ):
                load_context.add_error(
                    _find_config_location(parsed_graph, node.id, key),
                    f"node '{node.id}': '{key}' reads {format_path(path)}: {problem}",
                )


def _find_config_location(parsed_graph: ParsedGraph, node_id: str, key: str) -> SourceLocation:
    entries = parsed_graph.section["nodes"]
    entries = entries if isinstance(entries, YamlSequence) else [entries]
    entry = next((entry for entry in entries if get_field(entry, ["id"]) == node_id), None)
    return find_location(entry, ("config", key), parsed_graph.node_locations[node_id])


def _iterate_required_paths(config: Config) -> Iterator[tuple[str, _Path]]:
    """Yield each config key and path, unless `default` or `is defined` allows it to be missing."""
    for key, template in iterate_templates(config):
        optional_paths = [access.path for access in template.accesses if access.is_guarded]
        for path, _, _ in template.accesses:
            if not any(path[: len(optional)] == optional for optional in optional_paths):
                yield key, path


def _get_source_schema(edge: Edge, parsed_graph: ParsedGraph) -> _Schema:
    if edge.is_error_edge:
        return {"properties": {name: {} for name in ("code", "message", "step", "input")}}
    source = parsed_graph.nodes.get(edge.source)
    return source.config.get_output_schema() if source else None


def _check_node_path(
    path: _Path, node: Node, edges: list[Edge], graph: Graph, parsed_graph: ParsedGraph
) -> str | None:
    if node.id in graph.start or node.input or graph.is_majority_voting:  # an input has no edge
        return _check_path(path, _NODE_NAMES, {})
    edges = [edge for edge in edges if edge.carry_data]
    if path[0] == "sources" and path[1:]:
        source_ids = [edge.source for edge in edges] + ([node.id] if node.context_window else [])
        if path[1] not in source_ids:
            return format_unknown_name_error("source", str(path[1]), source_ids)
        edges, path = [edge for edge in edges if edge.source == path[1]], path[2:] or ("text",)
        names: Collection[str] = ("source", "text", "data", "files")
    else:
        edges, names = [edge for edge in edges if edge.trigger or edge.dynamic], _NODE_NAMES
    schemas = {
        edge.source: None if _changes_data(edge) else _get_source_schema(edge, parsed_graph)
        for edge in edges
    }
    return _check_path(path, names, schemas)


def _changes_data(edge: Edge) -> bool:
    is_split = edge.dynamic and (
        edge.dynamic.type == "tree" or not isinstance(edge.dynamic.split.config, MessageSplitter)
    )
    return bool(edge.process or is_split)


def _check_path(path: _Path, names: Collection[str], schemas: Mapping[str, _Schema]) -> str | None:
    """Return a problem if `path` starts with none of `names`, or all of `schemas` lack it."""
    if path[0] not in names:
        return format_unknown_name_error("name", str(path[0]), names)
    if path[0] != "data":
        return None
    problems = {source: _find_missing_field(schema, path[1:]) for source, schema in schemas.items()}
    if problems and all(problems.values()):
        source, problem = next(iter(problems.items()))
        return f"in the output of '{source}', {problem}"
    return None


def _find_missing_field(root_schema: _Schema, path: _Path) -> str | None:
    schema: Any = root_schema
    for key in path:
        if str(reference := get_field(schema, ["$ref"])).startswith("#/"):
            schema = get_field(root_schema, reference.split("/")[1:])
        if not isinstance(schema, Mapping):
            return None
        properties = schema.get("properties")
        if isinstance(key, int):
            schema = None if "prefixItems" in schema else schema.get("items")
        elif not isinstance(properties, Mapping):
            return None
        elif key in properties:
            schema = properties[key]
        elif key in schema.get("required", ()) or any(
            schema.get(keyword, False) is not False for keyword in _OPEN_KEYWORDS
        ):
            return None
        else:
            return format_unknown_name_error("field", key, properties)
    return None
