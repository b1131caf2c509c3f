"""The built-in splitters, which divide a dynamic edge's messages into units."""

import json
import re
from copy import replace
from itertools import islice
from typing import Any, Literal

from pydantic import Field, field_validator

from perdure.core.messages import Message
from perdure.errors import StepError
from perdure.graph.config.patterns import RegexSearch
from perdure.graph.registry import Splitter, register

MAX_UNITS = 20_000
_MISSING = sentinel("_MISSING")
_FENCE_PATTERN = re.compile(r"^[ \t]*+```[\w-]*+[ \t\r]*+$", re.MULTILINE)


@register("message")
class MessageSplitter(Splitter):
    """Each message is one unit."""

    def parts(self, text: str) -> None:
        return None


@register("attachment")
class AttachmentSplitter(Splitter):
    """Each attached file is one unit, together with the message's text."""

    def parts(self, text: str) -> None:
        return None

    def pieces(self, message: Message) -> list[Message]:
        return [replace(message, attachments=(file,)) for file in message.attachments] or [message]


@register("regex")
class RegexSplitter(RegexSearch, Splitter):
    """Each match is one unit."""

    on_no_match: Literal["pass", "empty"] = "pass"

    def parts(self, text: str) -> list[str] | None:
        return [part or "" for part in islice(self.iterate_groups(text), MAX_UNITS + 1)] or None

    def fallback(self, text: str) -> list[str] | None:
        return [""] if self.on_no_match == "empty" else None


@register("json_path")
class JsonPathSplitter(Splitter):
    """Each item of a list in the message's JSON is one unit."""

    json_path: str = Field(max_length=500)
    """`data.items`, `rows.0` or `$.items[*]`. Empty or `$` is the whole value."""

    @field_validator("json_path")
    @classmethod
    def _validate_json_path(cls, path: str) -> str:
        if ".." in path or "[?" in path:
            raise ValueError("filters and '..' are not supported; write a path such as data.items")
        return path

    def parts(self, text: str) -> list[str] | None:
        items = _resolve_json_path(_extract_json(text), self._parse_path_segments())
        if items is _MISSING:
            return None
        return [
            item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)
            for item in (items if isinstance(items, list) else [items])
        ]

    def fallback(self, text: str) -> list[str] | None:
        problem = "is not JSON" if _extract_json(text) is _MISSING else f"has no '{self.json_path}'"
        raise StepError(f"the message {problem}; it starts {text[:80]!r}")

    def _parse_path_segments(self) -> list[str]:
        path = re.sub(r"^\$(?=$|[.\[])", "", self.json_path.strip())
        return [
            segment
            for segment in re.sub(r"""\[['"]?(.*?)['"]?\]""", r".\1", path).split(".")
            if segment
        ]


def _extract_json(text: str) -> Any:
    """Parse `text` as JSON, or else its first code fence that is valid JSON."""
    fenced_texts = (*_FENCE_PATTERN.split(text)[1::2], *text.split("```")[1::2])
    for candidate in dict.fromkeys((text.lstrip("\ufeff"), *fenced_texts)):
        try:
            return json.loads(candidate.removeprefix("json"))
        except ValueError, RecursionError:
            continue
    return _MISSING


def _resolve_json_path(value: Any, segments: list[str]) -> Any:
    for index, segment in enumerate(segments):
        if segment == "*" and isinstance(value, list):
            remaining_segments = segments[index + 1 :]
            matches = [_resolve_json_path(item, remaining_segments) for item in value]
            if any(item is _MISSING for item in matches):
                return _MISSING
            return (
                [leaf for item in matches for leaf in item]
                if "*" in remaining_segments
                else matches
            )
        if isinstance(value, dict):
            value = value.get(segment, _MISSING)
        elif isinstance(value, list) and segment.isdecimal() and int(segment) < len(value):
            value = value[int(segment)]
        else:
            return _MISSING
    return value
