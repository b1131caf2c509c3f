"""Derives a tool's JSON Schema and argument validation from its type hints and docstring."""

import inspect
import logging
from collections.abc import Callable, Iterator
from itertools import takewhile
from types import NoneType, SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import griffe
from pydantic import (
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    create_model,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from perdure.functions.decorators import ParamMeta

_logger = logging.getLogger(__name__)
_MAX_DESCRIPTION_LENGTH = 600
_UNCHECKED_TYPE = Annotated[Any, WithJsonSchema({"type": "string"})]
_VARIADIC_KINDS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class _ToolSchemaGenerator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        """Omit the null type, which many model servers reject. The argument stays optional."""
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> dict[str, Any]:
        json_schema = super().default_schema(schema)
        return {
            key: value
            for key, value in json_schema.items()
            if key != "default" or value is not None
        }

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        if schema["type"] == "enum":  # Inline it instead of emitting a `$ref`.
            schema = {key: value for key, value in schema.items() if key != "ref"}
        return super().generate_inner(schema)


class ToolSignature:
    """The parameters of a tool function, as a model sees them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._parameters = inspect.signature(function).parameters
        self._has_var_keyword = any(p.kind is p.VAR_KEYWORD for p in self._parameters.values())
        self._visible_parameters = {
            name: parameter
            for name, parameter in self._parameters.items()
            if not name.startswith("_") and parameter.kind not in _VARIADIC_KINDS
        }
        descriptions = dict(_parse_parameter_docs(function))
        # Fields are aliased, as a parameter named `json` or `copy` would shadow a model method.
        fields: dict[str, Any] = {
            f"field_{name}": self._build_field(parameter, descriptions.get(name))
            for name, parameter in self._visible_parameters.items()
        }
        self._model = create_model(
            "Arguments", __config__=ConfigDict(coerce_numbers_to_str=True), **fields
        )

    @property
    def description(self) -> str:
        first_paragraph = (inspect.getdoc(self._function) or "").split("\n\n")[0]
        return " ".join(first_paragraph.split())[:_MAX_DESCRIPTION_LENGTH]

    @property
    def schema(self) -> dict[str, Any]:
        schema = self._model.model_json_schema(schema_generator=_ToolSchemaGenerator)
        return {key: value for key, value in schema.items() if key != "title"}

    def has_parameter(self, name: str) -> bool:
        return name in self._parameters

    @property
    def has_context_parameter(self) -> bool:
        return self._has_var_keyword or self.has_parameter("_context")

    def validate_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return `arguments` converted to the declared types.

        Raises:
            ValueError: An argument is unknown, missing or invalid. The message is for the model.
        """
        extra = {
            name: value for name, value in arguments.items() if name not in self._visible_parameters
        }
        if unknown_names := [
            name for name in extra if name.startswith("_") or not self._has_var_keyword
        ]:
            valid_names = ", ".join(self._visible_parameters) or "none"
            raise ValueError(
                f"unknown argument {', '.join(unknown_names)}; the arguments are: {valid_names}"
            )
        declared_arguments = {
            name: value
            for name, value in arguments.items()
            if name in self._visible_parameters and not self._is_default_placeholder(name, value)
        }
        try:
            validated = self._model.model_validate(declared_arguments)
        except ValidationError as error:
            problems = (
                f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()
            )
            raise ValueError(f"invalid arguments: {'; '.join(problems)}") from None
        return extra | {
            name: getattr(validated, f"field_{name}")
            for name, parameter in self._visible_parameters.items()
            if name in declared_arguments or not _has_plain_default(parameter)
        }

    def split_arguments(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return the positional-only arguments and the keyword arguments."""
        keywords = dict(arguments)
        positional_only = (p for p in self._parameters.values() if p.kind is p.POSITIONAL_ONLY)
        values = [keywords.pop(parameter.name, parameter.default) for parameter in positional_only]
        return list(takewhile(lambda value: value is not inspect.Parameter.empty, values)), keywords

    def _is_default_placeholder(self, name: str, value: Any) -> bool:
        """Whether `value` is a null that a model sent instead of omitting the argument."""
        parameter = self._visible_parameters[name]
        return (
            value is None
            and parameter.default is not parameter.empty
            and not _is_optional(self._resolve_type_hint(parameter))
        )

    def _build_field(
        self, parameter: inspect.Parameter, docstring_text: str | None
    ) -> tuple[Any, Any]:
        hint = self._resolve_type_hint(parameter)
        extras = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
        meta = next((extra for extra in extras if isinstance(extra, ParamMeta)), ParamMeta())
        options: dict[str, Any] = {"alias": parameter.name}
        if description := meta.description or docstring_text:
            options["description"] = description
        if meta.enum:
            options["json_schema_extra"] = {"enum": list(meta.enum)}
        if isinstance(parameter.default, FieldInfo):
            hint = Annotated[hint, parameter.default]
        elif parameter.default is not parameter.empty:
            options["default"] = parameter.default
        elif _is_optional(hint):
            options["default"] = None
        return hint, Field(**options)

    def _resolve_type_hint(self, parameter: inspect.Parameter) -> Any:
        """Return the hint, or an unchecked string type if it is missing or has no JSON Schema."""
        if parameter.annotation is parameter.empty:
            return _UNCHECKED_TYPE
        holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
        namespace = getattr(inspect.unwrap(self._function), "__globals__", {})
        try:
            hint = get_type_hints(holder, namespace, include_extras=True)["hint"]
            return hint if TypeAdapter(hint).json_schema() else _UNCHECKED_TYPE
        except (NameError, AttributeError, SyntaxError, TypeError, PydanticUserError) as error:
            _logger.debug(
                "Parameter %s of %r is not validated: %r", parameter.name, self._function, error
            )
            return _UNCHECKED_TYPE


def _has_plain_default(parameter: inspect.Parameter) -> bool:
    """Exclude `= Field(3)`, for which Python would pass the `FieldInfo` instead of 3."""
    return parameter.default is not parameter.empty and not isinstance(parameter.default, FieldInfo)


def _is_optional(hint: Any) -> bool:
    return NoneType in get_args(get_args(hint)[0] if get_origin(hint) is Annotated else hint)


def _parse_parameter_docs(function: Callable[..., Any]) -> Iterator[tuple[str, str]]:
    docstring = griffe.Docstring(inspect.getdoc(function) or "")
    for parse in (griffe.parse_google, griffe.parse_numpy, griffe.parse_sphinx):
        for section in parse(docstring, warnings=False):
            if isinstance(section, griffe.DocstringSectionParameters):
                yield from (
                    (item.name, " ".join(item.description.split())) for item in section.value
                )
