"""Parses YAML into mappings, sequences and scalars with source locations."""

from collections.abc import Iterator
from typing import Any

import yaml

from perdure.core.text import NotUnicodeError, decode_text, normalize_newlines
from perdure.graph.config.source import (
    Problem,
    SourceLocation,
    YamlMapping,
    YamlScalar,
    YamlSequence,
)

MAX_FILE_BYTES = 16 * 2**20
MAX_VALUES = 1_000_000
MAX_DEPTH = 200
_MAX_NUMBER_LENGTH = 100
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()
_CORE_TAG_PREFIX = "tag:yaml.org,2002:"


class UnreadableFileError(Exception):
    """A problem after which the rest of the file cannot be checked."""

    def __init__(self, location: SourceLocation, message: str) -> None:
        self.problem = Problem(location, message)


def read_yaml(data: bytes, file: str, problems: list[Problem]) -> Any:
    """Parse one YAML document, and append an error to `problems` for each duplicate key.

    Raises:
        UnreadableFileError: `data` is not valid YAML, or exceeds a size or depth limit.
    """
    if len(data) > MAX_FILE_BYTES:
        limit = MAX_FILE_BYTES >> 20
        raise UnreadableFileError(
            SourceLocation(file, 1), f"the file is over {limit} MiB; attach large texts instead"
        )
    try:
        # Error offsets refer to the normalized bytes.
        data = normalize_newlines(decode_text(data, file)).encode()
        return _YamlReader(yaml.parse(data, yaml.CSafeLoader), file, problems).read_document()
    except NotUnicodeError as error:
        raise UnreadableFileError(SourceLocation(file, error.line), error.reason) from None
    except yaml.MarkedYAMLError as error:
        raise _build_syntax_error(error, data, file) from None
    except yaml.reader.ReaderError as error:
        location = SourceLocation(file, data[: error.position].count(b"\n") + 1)
        message = f"YAML does not allow the character U+{error.character:04X}; remove it"
        raise UnreadableFileError(location, message) from None


def _build_syntax_error(error: yaml.MarkedYAMLError, data: bytes, file: str) -> UnreadableFileError:
    mark = error.problem_mark
    line_index = mark.line if mark else 0
    line_text = b"".join(data.splitlines()[line_index : line_index + 1])
    if b"\t" in line_text[: len(line_text) - len(line_text.lstrip(b" \t"))]:
        return UnreadableFileError(
            SourceLocation(file, line_index + 1), "a tab is used to indent; use spaces"
        )
    if line_text.startswith(b"```"):
        return UnreadableFileError(
            SourceLocation(file, line_index + 1), "this is a Markdown code fence; remove the line"
        )
    context_mark = error.context_mark
    nearby_lines = data.splitlines()[max(0, line_index - 1) : line_index + 1]
    if any(_NO_BREAK_SPACE in line for line in nearby_lines):
        cause = "this line or the one above holds a no-break space; type a plain one instead"
        return UnreadableFileError(SourceLocation(file, line_index + 1), f"bad YAML: {cause}")
    context = f" ({error.context} from line {context_mark.line + 1})" if context_mark else ""
    hint = "check the indent, and quote text that holds ': ' or starts with a symbol"
    return UnreadableFileError(
        SourceLocation(file, line_index + 1), f"bad YAML: {error.problem}{context}; {hint}"
    )


class _YamlReader:
    """Builds values from parser events, because libyaml's composer has no depth limit."""

    def __init__(self, events: Iterator[yaml.Event], file: str, problems: list[Problem]) -> None:
        self._events = events
        self._file = file
        self._problems = problems
        self._anchors: dict[str, tuple[Any, int]] = {}
        """Each anchor's value, and the number of values that an alias of it expands to."""
        self._value_count = 0
        self._scalar_resolver = yaml.SafeLoader("")

    def read_document(self) -> Any:
        document = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._read_value(event, 0)
                if document is not None and value is not None:
                    raise UnreadableFileError(
                        self._get_location(event), "a second document starts; keep only one"
                    )
                document = value if document is None else document
        return document

    def _get_location(self, event: yaml.Event) -> SourceLocation:
        return SourceLocation(self._file, event.start_mark.line + 1 if event.start_mark else 1)

    def _count_values(self, count: int, location: SourceLocation) -> None:
        self._value_count += count
        if self._value_count > MAX_VALUES:
            raise UnreadableFileError(
                location,
                f"the file and its aliases expand to over {MAX_VALUES:,} values; make it smaller",
            )

    def _read_value(self, event: yaml.NodeEvent, depth: int) -> Any:
        location, initial_count = self._get_location(event), self._value_count
        self._count_values(1, location)
        if depth > MAX_DEPTH:
            raise UnreadableFileError(
                location, f"nested over {MAX_DEPTH} levels deep; use subgraph files"
            )
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise UnreadableFileError(
                    location, f"*{event.anchor} has no finished &{event.anchor} above it"
                )
            aliased, size = self._anchors[event.anchor]
            self._count_values(size - 1, location)
            return aliased
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = self._read_scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = YamlSequence()
            for item in self._iterate_child_events():
                value.locations.append(self._get_location(item))
                value.append(_coerce_list_item(self._read_value(item, depth + 1), item))
        else:
            value = self._read_mapping(location, depth)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._value_count - initial_count)
        return value

    def _iterate_child_events(self) -> Iterator[yaml.NodeEvent]:
        while isinstance(event := next(self._events), yaml.NodeEvent):
            yield event

    def _read_mapping(self, location: SourceLocation, depth: int) -> YamlMapping:
        mapping, merge_sources = YamlMapping(location), []
        children = self._iterate_child_events()
        for event in children:
            key_location = self._get_location(event)
            key = (
                event.value
                if isinstance(event, yaml.ScalarEvent)
                else self._read_value(event, depth + 1)
            )
            value = self._read_value(next(children), depth + 1)
            if not isinstance(key, str):
                raise UnreadableFileError(
                    key_location, "a key must be text; quote a value that starts with '{'"
                )
            if key == "<<":
                merge_sources += value if isinstance(value, YamlSequence) else [value]
                continue
            if key in mapping:
                first_line = mapping.get_key_location(key).line
                self._problems.append(
                    Problem(key_location, f"'{key}' repeats line {first_line}; keep one")
                )
            mapping[key], mapping.locations[key] = value, key_location
        for source in merge_sources:
            if not isinstance(source, YamlMapping):
                raise UnreadableFileError(
                    location, "'<<' merges mappings; give it an alias such as *defaults"
                )
            for key in source:
                if key not in mapping:
                    mapping[key], mapping.locations[key] = source[key], source.get_key_location(key)
        return mapping

    def _read_scalar(self, event: yaml.ScalarEvent) -> Any:
        implicit = event.implicit if len(event.value) <= _MAX_NUMBER_LENGTH else (False, True)
        tag = event.tag or self._scalar_resolver.resolve(yaml.ScalarNode, event.value, implicit)
        if tag != "!" and (not tag.startswith(_CORE_TAG_PREFIX) or "python/" in tag):
            raise UnreadableFileError(
                self._get_location(event), f"'{tag}' reads as a YAML tag; quote the text"
            )
        type_name = tag.removeprefix(_CORE_TAG_PREFIX)
        if type_name == "null":
            return None
        if type_name not in ("bool", "int", "float") or len(event.value) > _MAX_NUMBER_LENGTH:
            return event.value
        try:
            node = yaml.ScalarNode(tag, event.value)
            return YamlScalar.from_text(
                event.value,
                self._scalar_resolver.yaml_constructors[tag](self._scalar_resolver, node),
            )
        except ValueError, LookupError:
            return event.value


def _coerce_list_item(value: Any, event: yaml.NodeEvent) -> Any:
    """Keep the source text of a null list item, so that a list of strings can contain `NULL`."""
    if value is None and isinstance(event, yaml.ScalarEvent) and event.value:
        return YamlScalar.from_text(event.value, None)
    return value
