"""The format's `{type, config}` pairs, in which `type` selects the model of `config`."""

from collections.abc import Mapping
from typing import Any

from pydantic import GetJsonSchemaHandler, ValidationInfo, field_validator, model_validator
from pydantic_core import CoreSchema

from perdure.graph.config.base import Config, format_unknown_name_error
from perdure.graph.config.source import YamlMapping


class TaggedUnion(Config):
    """Subclasses declare `config: SerializeAsAny[Base]` and define `get_config_models`."""

    type: str

    @classmethod
    def get_config_models(cls) -> Mapping[str, ConfigClass]:
        """Return the model of `config` for each value of `type`."""
        raise NotImplementedError

    @model_validator(mode="before")
    @classmethod
    def _default_empty_config(cls, data: Any) -> Any:
        if isinstance(data, YamlMapping) and data.get("config") in (None, ""):
            data["config"] = YamlMapping(data.location)
        return data

    @field_validator("type")
    @classmethod
    def _validate_type(cls, name: str) -> str:
        if name not in cls.get_config_models():
            raise ValueError(format_unknown_name_error("type", name, cls.get_config_models()))
        return name

    @field_validator("config", mode="wrap", check_fields=False)
    @classmethod
    def _validate_config(cls, value: Any, _handler: Any, info: ValidationInfo) -> Any:
        if "type" not in info.data:  # already reported
            return None
        return cls.get_config_models()[info.data["type"]].model_validate(
            value, context=info.context
        )

    @classmethod
    def __get_pydantic_json_schema__(
        cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> Any:
        reference = handler(core_schema)
        schema = handler.resolve_ref_schema(reference)
        if "allOf" in schema:
            return reference
        schema["properties"]["type"]["enum"] = list(cls.get_config_models())
        schema["properties"]["config"] = {}
        schema["required"] = [key for key in schema.get("required", []) if key != "config"]
        # `loading/schema.py` replaces each `$model` with a reference to that model's definition.
        schema["allOf"] = [
            {
                "if": {"properties": {"type": {"const": name}}, "required": ["type"]},
                "then": {"properties": {"config": {"$model": id(model)}}},
            }
            for name, model in cls.get_config_models().items()
        ]
        return reference


type ConfigClass = type[Config]
