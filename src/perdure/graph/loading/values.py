"""Converts a graph that is a Python value to the document that the loader reads from a file."""

import json
from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from perdure.errors import Invalid
from perdure.graph.config.base import Config
from perdure.graph.config.source import SourceLocation, YamlMapping, YamlScalar, YamlSequence
from perdure.graph.format import Graph, GraphFile

type GraphValue = Mapping[str, Any] | Graph | GraphFile
"""The content of a graph file, or of its `graph` key. A mapping may contain config models."""
type GraphSource = str | Path | GraphValue
"""A graph file's path, or a `GraphValue`."""

_MAX_DEPTH = 200


class KeyPathLocation(SourceLocation):
    """A location in a `GraphValue`. `file` is a key path, such as `graph.nodes[0].config`."""

    def __str__(self) -> str:
        return self.file or "graph"


def get_graph_path(graph: GraphSource) -> str:
    """Return the path of `graph`, or "" if it is a `GraphValue`."""
    return fspath(graph) if isinstance(graph, str | PathLike) else ""


def normalize_graph_source(graph: GraphSource) -> str | dict[str, Any]:
    """Return a path as a string, and a `GraphValue` as the JSON data of a graph file.

    Raises:
        Invalid: `graph` has another type, or contains a value that a graph file cannot contain.
    """
    if isinstance(graph, str | PathLike):
        return fspath(graph)
    if not isinstance(graph, Mapping | Graph | GraphFile):
        raise Invalid(
            f"graph must be a path, a mapping, a Graph or a GraphFile, not {type(graph).__name__}"
        )
    is_section = isinstance(graph, Graph) or (isinstance(graph, Mapping) and "graph" not in graph)
    data: dict[str, Any] = _convert_to_json({"graph": graph} if is_section else graph, "", 0)
    return data


def _convert_to_json(value: Any, key_path: str, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        raise Invalid(f"the graph contains itself, or is nested over {_MAX_DEPTH} levels deep")
    if isinstance(value, Config):
        # Unset fields are omitted, so that the loader applies its defaults as for a file.
        value = {
            field.alias or name: getattr(value, name)
            for name, field in type(value).model_fields.items()
            if name in value.model_fields_set
        }
    if isinstance(value, Mapping):
        return {
            str(key): _convert_to_json(item, _append_key(key_path, key), depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [
            _convert_to_json(item, f"{key_path}[{index}]", depth + 1)
            for index, item in enumerate(value)
        ]
    try:
        scalar = fspath(value) if isinstance(value, PathLike) else value
        # The round trip converts subclasses, such as enums, and rejects lone surrogates.
        return json.loads(json.dumps(scalar, ensure_ascii=False, allow_nan=False).encode())
    except TypeError, ValueError:
        raise Invalid(
            f"{key_path}: this {type(value).__name__} value is not supported; "
            "use Unicode text, a finite number, a boolean, a list or a mapping"
        ) from None


def build_document(data: Any, key_path: str = "") -> Any:
    """Convert JSON `data` to the types that `read_yaml` returns, with key paths as locations."""
    if isinstance(data, dict):
        mapping = YamlMapping(KeyPathLocation(key_path, 1))
        for key, item in data.items():
            location = mapping.locations[key] = KeyPathLocation(_append_key(key_path, key), 1)
            mapping[key] = build_document(item, location.file)
        return mapping
    if isinstance(data, list):
        sequence = YamlSequence()
        for index, item in enumerate(data):
            sequence.locations.append(location := KeyPathLocation(f"{key_path}[{index}]", 1))
            sequence.append(build_document(item, location.file))
        return sequence
    return YamlScalar.from_text(json.dumps(data), data) if isinstance(data, int | float) else data


def _append_key(key_path: str, key: object) -> str:
    return f"{key_path}.{key}" if key_path else str(key)
