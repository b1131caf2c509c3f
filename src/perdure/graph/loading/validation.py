"""Validates part of a file against a model, and reports each error at its source location."""

from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from perdure.graph.config.base import Config, LoadContext
from perdure.graph.config.source import SourceLocation, find_location

_EXPECTED_TYPE_NAMES = frozendict(
    {
        "model_type": "a mapping of keys",
        "dict_type": "a mapping of keys",
        "tuple_type": "a list",
        "list_type": "a list",
        "string_type": "text",
        "bool_type": "true or false",
        "bool_parsing": "true or false",
        "int_type": "a whole number",
        "int_parsing": "a whole number",
        "float_type": "a number",
        "float_parsing": "a number",
    }
)


def validate_config[C: Config](
    model: type[C], value: Any, location: SourceLocation, load_context: LoadContext
) -> C | None:
    """Return `value` as a `model`, or add its errors to `load_context` and return None."""
    try:
        return model.model_validate(value, context=load_context)
    except ValidationError as failure:
        for error in failure.errors(include_url=False):
            load_context.add_error(
                find_location(value, error["loc"], location),
                _format_validation_error(error, model, value),
            )
        return None


def _format_validation_error(error: ErrorDetails, model: type[Config], value: Any) -> str:
    keys = [key for key in error["loc"] if isinstance(key, str) and key.isidentifier()]
    keys = [key for key in keys if key not in ("dict", "list", "float")]  # inside free-form data
    subject = f"'{keys[-1]}'" if keys else f"this {model.__name__.lower()}"
    node_id = value.get("id") if isinstance(value, dict) and model.__name__ == "Node" else None
    prefix = f"node '{node_id}': " if isinstance(node_id, str) else ""
    error_type, input_value = error["type"], error["input"]
    if error_type == "missing" or (
        input_value is None and keys and error_type in _EXPECTED_TYPE_NAMES
    ):
        return f"{prefix}{subject} needs a value; add one"
    if error_type == "value_error":
        message = error["msg"].removeprefix("Value error, ")
        return (
            f"{prefix}{subject} {message}" if message.startswith("must ") else f"{prefix}{message}"
        )
    if error_type in _EXPECTED_TYPE_NAMES:
        expected = _EXPECTED_TYPE_NAMES[error_type]
        return f"{prefix}{subject} must be {expected}, not {_describe_value(input_value)}"
    constraint = error["msg"].replace("Input should", "must").replace("String should", "must")
    return f"{prefix}{subject} {constraint}, not {_describe_value(input_value)}"


def _describe_value(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "nothing" if value is None else f"'{str(value)[:60]}'"
