"""Resolves the unquoted scalars of a JSON Schema that is written in YAML.

YAML 1.1 parses `on` as true, `007` as 7 and `12:30` as 750. In a schema, the keyword and the
declared `type` decide whether such a scalar is a string.
"""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ValidationInfo
lazy import jsonschema

from perdure.graph.config.base import JsonMapping, LoadContext, get_load_context
from perdure.graph.config.source import YamlMapping, YamlScalar

_STRING_KEYWORDS = {
    *("type", "required", "dependentRequired", "propertyOrdering", "title", "description"),
    *("pattern", "format", "contentEncoding", "contentMediaType"),
    *("$id", "$ref", "$anchor", "$comment"),
}
_SCHEMA_MAP_KEYWORDS = {
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
}
_IN_PLACE_KEYWORDS = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
"""Their subschemas apply to the same instance, and so inherit its `type`."""
_SCHEMA_PARAMS = {"schema", "parameters", "response_schema", "response_json_schema", "guided_json"}
_JSON_TYPES = frozendict(
    {
        bool: {"boolean"},
        int: {"integer", "number"},
        float: {"integer", "number"},
        type(None): {"null"},
    }
)
_DECIMAL_NUMBER = re.compile(r"-?(0|[1-9]\d*|(0|[1-9]\d*)?\.\d*([eE][-+]\d+)?)")
_ZERO_PADDED_INTEGER = re.compile(r"[-+]?0\d+")


def resolve_schema_scalars(schema: Any, info: ValidationInfo) -> Any:
    load_context = get_load_context(info)
    return _resolve_schema(schema, set(), load_context) if load_context else schema


def resolve_embedded_schemas(params: Any, info: ValidationInfo) -> Any:
    """Resolves the schemas in request `params`, such as those in `response_format` or `tools`."""
    if isinstance(params, list):
        return [resolve_embedded_schemas(item, info) for item in params]
    if not isinstance(params, YamlMapping):
        return params
    return {
        key: resolve_schema_scalars(value, info)
        if key in _SCHEMA_PARAMS and isinstance(value, YamlMapping)
        else resolve_embedded_schemas(value, info)
        for key, value in params.items()
    }


def _resolve_schema(schema: Any, inherited_types: set[str], load_context: LoadContext) -> Any:
    if isinstance(schema, list):
        return [_resolve_schema(item, inherited_types, load_context) for item in schema]
    if not isinstance(schema, YamlMapping):
        return _resolve_non_string(schema) if isinstance(schema, YamlScalar) else schema
    types = _get_types(schema) or inherited_types
    if schema.get("const", "") is None and types and "null" not in types:
        message = "'const' is null, which 'type' does not allow; quote the value if it is a string"
        load_context.add_error(schema.get_key_location("const"), message)
    resolved = {}
    for keyword, value in schema.items():
        if keyword == "type" and value is None:
            value = "null"
        elif keyword in ("const", "default"):
            value = _resolve_instance(value, schema, types)
        elif keyword in ("enum", "examples") and isinstance(value, list):
            has_strings = any(_is_string(item, types) for item in value)
            value = [_resolve_instance(item, schema, types, has_strings) for item in value]
        elif keyword in _STRING_KEYWORDS and not (keyword == "required" and isinstance(value, str)):
            value = _stringify_scalars(value)
        elif keyword in _SCHEMA_MAP_KEYWORDS and isinstance(value, YamlMapping):
            value = {
                name: _stringify_scalars(item)  # a list under `dependencies` holds property names
                if isinstance(item, list)
                else _resolve_schema(item, set(), load_context)
                for name, item in value.items()
            }
        elif keyword == "propertyNames":
            value = _resolve_schema(value, {"string"}, load_context)
        else:
            value = _resolve_schema(
                value, types if keyword in _IN_PLACE_KEYWORDS else set(), load_context
            )
        resolved[keyword] = value
    return resolved


def _get_types(schema: Any) -> set[str]:
    declared_type = _get_child(schema, "type")
    names = declared_type if isinstance(declared_type, list) else [declared_type]
    return {name.lower() for name in names if isinstance(name, str)}  # Gemini writes `STRING`


def _get_child(mapping: Any, key: str) -> Any:
    return mapping.get(key) if isinstance(mapping, dict) else None


def _resolve_instance(value: Any, schema: Any, types: set[str], has_strings: bool = False) -> Any:
    """Resolve a `value` that `schema` describes. `has_strings` means that a sibling is a string."""
    if isinstance(value, list):
        item_schema = _get_child(schema, "items")
        return [_resolve_instance(item, item_schema, _get_types(item_schema)) for item in value]
    if isinstance(value, dict):
        schemas = {key: _get_child(_get_child(schema, "properties"), key) for key in value}
        return {
            key: _resolve_instance(item, schemas[key], _get_types(schemas[key]))
            for key, item in value.items()
        }
    if not isinstance(value, YamlScalar):
        return value
    return str(value) if _is_string(value, types, has_strings) else _resolve_non_string(value)


def _is_string(value: Any, types: set[str], has_strings: bool = False) -> bool:
    if not isinstance(value, YamlScalar):
        return isinstance(value, str)
    if types and "string" not in types:
        return False
    if types and types.isdisjoint(_JSON_TYPES[type(value.value)]):
        return True
    if value.lower() in ("true", "false", "null", "~"):
        return has_strings and value != value.lower()  # as in `[TRUE, FALSE, UNKNOWN]`
    return not _DECIMAL_NUMBER.fullmatch(value)


def _resolve_non_string(scalar: YamlScalar) -> Any:
    """Return the parsed value. `010` is decimal here, although YAML 1.1 parses it as octal."""
    return int(scalar) if _ZERO_PADDED_INTEGER.fullmatch(scalar) else scalar.value


def _stringify_scalars(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_stringify_scalars, value)]
    if isinstance(value, dict):
        return {key: _stringify_scalars(item) for key, item in value.items()}
    return str(value) if isinstance(value, YamlScalar) else value


def _validate_json_schema(schema: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    if get_load_context(info):
        try:
            jsonschema.validators.validator_for(schema).check_schema(schema)
        except jsonschema.SchemaError as error:
            raise ValueError(
                f"{info.field_name} is not a JSON Schema: at {error.json_path}, {error.message}"
            ) from None
    return schema


JsonSchema = Annotated[
    JsonMapping, BeforeValidator(resolve_schema_scalars), AfterValidator(_validate_json_schema)
]
"""A JSON Schema in a graph file."""
