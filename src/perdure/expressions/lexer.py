"""Splits Jinja source into text, tags and tokens. The engine exposes no syntax tree."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from perdure.expressions.errors import ExpressionSyntaxError

_TAG_START = re.compile(
    r"(?s)(?P<comment>\{#.*?#\})"
    r"|(?P<raw_start>\{%[-+]?\s*raw\s*[-+]?%\})(?P<raw>.*?)(?P<raw_end>\{%[-+]?\s*endraw\s*[-+]?%\})"
    r"|\{[{%][-+]?"
)
_TAG_END = re.compile(r"[-+]?[%}]\}")
_TOKEN = re.compile(
    r"""(?sx) "(?:[^"\\]|\\.)*+" | '(?:[^'\\]|\\.)*+' | \$\{\w+\} | \s+
    | (?<=\.)\d+ | \d[\d_]*(?:\.\d[\d_]*)?(?:[eE][-+]?\d+)?\w* | \w+ | [<>=!]= | \*\* | // | ."""
)
OPENING_BRACKETS = ("(", "[", "{")
CLOSING_BRACKETS = (")", "]", "}")


class SourceSegment(NamedTuple):
    """A part of a template. Its source is `opener + body + closer`."""

    kind: Literal["text", "comment", "raw", "output", "statement"]
    body: str
    line: int
    opener: str = ""
    closer: str = ""

    @property
    def source(self) -> str:
        return self.opener + self.body + self.closer


def tokenize_expression(source: str) -> list[str]:
    """Return the tokens of `source`, including whitespace."""
    return _TOKEN.findall(source)


def iterate_segments(source: str) -> Iterator[SourceSegment]:
    """Yield the segments of the template `source` in order.

    Raises:
        ExpressionSyntaxError: A tag is not closed.
    """
    position, line = 0, 1
    while position < len(source):
        segment = _read_segment(source, position, line)
        yield segment
        position += len(segment.source)
        line += segment.source.count("\n")


def _read_segment(source: str, position: int, line: int) -> SourceSegment:
    start = _TAG_START.search(source, position)
    if not start or start.start() > position:
        return SourceSegment("text", source[position : start.start() if start else None], line)
    if start["comment"]:
        return SourceSegment("comment", start[0], line)
    if start["raw_start"]:
        return SourceSegment("raw", start["raw"], line, start["raw_start"], start["raw_end"])
    depth = 0
    for token in _TOKEN.finditer(source, start.end()):
        if depth <= 0 and (end := _TAG_END.match(source, token.start())):
            body, is_output = source[start.end() : token.start()], start[0][1] == "{"
            return SourceSegment(
                "output" if is_output else "statement", body, line, start[0], end[0]
            )
        depth += (token[0] in OPENING_BRACKETS) - (token[0] in CLOSING_BRACKETS)
    raise ExpressionSyntaxError(f"'{start[0]}' or a bracket after it is not closed", line)
