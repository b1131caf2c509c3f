"""The base class of stored values."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field


def stored_as(name: str) -> Any:
    """Return an annotation that serialises a field under `name`, its spelling in stored data."""
    return Field(alias=name)


class Record(BaseModel):
    """An immutable value that may be stored. Defaults are not serialised, so never change one."""

    model_config = ConfigDict(
        frozen=True,
        defer_build=True,
        extra="forbid",
        validate_by_name=True,
        serialize_by_alias=True,
    )

    def __replace__(self, /, **changes: Any) -> Self:
        """Support `copy.replace`. Pydantic's own version ignores unknown field names."""
        if unknown_names := changes.keys() - self.__pydantic_fields__.keys():
            names = ", ".join(sorted(unknown_names))
            raise TypeError(f"{type(self).__name__} has no field named {names}")
        return self.model_copy(update=changes)

    def encode(self) -> bytes:
        """Serialise to JSON with the stored field names, omitting defaults."""
        return self.__pydantic_serializer__.to_json(self, exclude_defaults=True, by_alias=True)
