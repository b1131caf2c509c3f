"""Substitutes `${NAME}` in Jinja source, such that a value is never compiled."""

import json
import re
from collections.abc import Mapping

from perdure.expressions.errors import ExpressionSyntaxError
from perdure.expressions.lexer import SourceSegment, iterate_segments, tokenize_expression

_PLACEHOLDER = re.compile(r"\$\{([A-Za-z0-9_]+)\}")
_DELIMITER_START = re.compile(r"\{(?=[{%#]|\Z)")
_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]{0,37})(\.[0-9]+)?")


def has_template_tags(source: str) -> bool:
    return re.search(r"\{[{%#]", source) is not None


def escape_template_text(text: str) -> str:
    """Return the source of a template that renders exactly `text`."""
    return _DELIMITER_START.sub("{% raw %}{{% endraw %}", text)


def interpolate_template(source: str, values: Mapping[str, str]) -> str:
    """Return the template `source` with each `${NAME}` replaced by `values[NAME]` as a literal.

    Raises:
        ExpressionSyntaxError: A tag is not closed, or contains a credential reference.
    """
    return "".join(_interpolate_segment(segment, values) for segment in iterate_segments(source))


def _interpolate_segment(segment: SourceSegment, values: Mapping[str, str]) -> str:
    if segment.kind == "comment":
        return segment.source
    if segment.kind in ("output", "statement"):
        body = interpolate_expression(segment.body, values, segment.line)
        return segment.opener + body + segment.closer
    text = _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), segment.body)
    if segment.kind == "raw":
        return segment.opener + text.replace("{%", "{{% endraw %}{% raw %}%") + segment.closer
    return escape_template_text(text)


def interpolate_expression(source: str, values: Mapping[str, str], line: int = 1) -> str:
    """Like `interpolate_template`, for an expression that starts in `line`.

    Outside quotes, a value is a number or boolean if it is spelled as one, and otherwise a string.
    """

    def escape_value(match: re.Match[str]) -> str:
        value = values.get(match[1], match[0])
        if "${secret:" in value:
            raise ExpressionSyntaxError(
                f"{match[0]} is a credential, which an expression cannot read; "
                "write it outside the braces",
                line,
            )
        return json.dumps(value, ensure_ascii=False)[1:-1].replace("'", "\\'")

    def interpolate_token(token: str) -> str:
        text = _PLACEHOLDER.sub(escape_value, token)
        if not _PLACEHOLDER.fullmatch(token):
            return text
        if _JSON_SCALAR.fullmatch(text):
            return f"({text})" if text.startswith("-") else text
        return f'"{text}"'

    return "".join(map(interpolate_token, tokenize_expression(source)))
