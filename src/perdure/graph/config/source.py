"""YAML values that retain their source location and source text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

MAX_DATA_DEPTH = 50


class SourceLocation(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Problem:
    """An error or warning at a line of a file."""

    location: SourceLocation
    text: str
    is_error: bool = True

    def __str__(self) -> str:
        return f"{self.location}: {'' if self.is_error else 'warning: '}{self.text}"


class YamlScalar(str):
    """The source text of an unquoted number, boolean or null. `value` is the parsed value."""

    value: Any

    @classmethod
    def from_text(cls, text: str, value: Any) -> YamlScalar:
        scalar = cls(text)
        scalar.value = value
        return scalar


class InterpolatedText(str):
    """A text after variable expansion. A template field compiles `source`, and never `values`."""

    source: str
    values: Mapping[str, str]
    """The text of each `${NAME}` in `source`."""

    @classmethod
    def from_source(cls, text: str, source: str, values: Mapping[str, str]) -> InterpolatedText:
        interpolated = cls(text)
        interpolated.source, interpolated.values = source, values
        return interpolated


class YamlMapping(dict[str, Any]):
    """A dict with its own `location`, and the location of each key in `locations`."""

    def __init__(self, location: SourceLocation) -> None:
        self.location = location
        self.locations: dict[str, SourceLocation] = {}

    def get_key_location(self, key: str) -> SourceLocation:
        return self.locations.get(key, self.location)

    def omit_keys(self, *keys: str) -> YamlMapping:
        remaining = YamlMapping(self.location)
        remaining.locations = self.locations
        remaining.update((key, value) for key, value in self.items() if key not in keys)
        return remaining


class YamlSequence(list[Any]):
    """A list with the location of each item in `locations`."""

    def __init__(self) -> None:
        self.locations: list[SourceLocation] = []


def find_location(
    value: Any, path: Sequence[str | int], location: SourceLocation
) -> SourceLocation:
    """Return the location of the deepest existing element of `path`, or else `location`."""
    for key in path:
        if isinstance(value, YamlMapping) and isinstance(key, str) and key in value:
            location, value = value.get_key_location(key), value[key]
        elif isinstance(value, YamlSequence) and isinstance(key, int) and key < len(value):
            location, value = value.locations[key], value[key]
    return location


def convert_to_plain_data(value: Any, convert_text: Callable[[str], str] = str) -> Any:
    """Return a copy of `value` with built-in containers and parsed scalars."""
    if isinstance(value, YamlScalar):
        return value.value
    if isinstance(value, str):
        return convert_text(value)
    if isinstance(value, dict):
        return {str(key): convert_to_plain_data(item, convert_text) for key, item in value.items()}
    if isinstance(value, list):
        return [convert_to_plain_data(item, convert_text) for item in value]
    return value


def convert_to_bounded_data(value: Any, convert_text: Callable[[str], str] = str) -> Any:
    """Like `convert_to_plain_data`, with a depth limit that validators and serializers support.

    Raises:
        ValueError: `value` is nested more than `MAX_DATA_DEPTH` levels deep.
    """
    level = [value]
    for _ in range(MAX_DATA_DEPTH + 1):
        containers = (item for item in level if isinstance(item, dict | list))
        level = [
            item
            for container in containers
            for item in (container.values() if isinstance(container, dict) else container)
        ]
        if not level:
            return convert_to_plain_data(value, convert_text)
    raise ValueError(f"must not nest over {MAX_DATA_DEPTH} levels deep")
