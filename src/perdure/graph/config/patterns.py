"""User-supplied regular expressions, which are validated at load and run with a timeout."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Self

import regex
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from perdure.errors import StepError
from perdure.graph.config.base import Config, get_load_context

REGEX_TIMEOUT_SECONDS = 5
_MAX_REPEAT = 100_000


def _validate_pattern(pattern: str, info: ValidationInfo) -> str:
    if get_load_context(info):
        # `regex` unrolls the minimum of a counted repeat, and nested ones multiply.
        if _compute_unrolled_size(pattern) > _MAX_REPEAT:
            raise ValueError(f"the regex '{pattern}' repeats more than {_MAX_REPEAT:,} times")
        try:
            regex.compile(pattern)
        except (regex.error, RecursionError) as error:
            raise ValueError(f"bad regex '{pattern}': {error}; fix or escape it") from None
    return pattern


def _compute_unrolled_size(pattern: str) -> int:
    size = 1
    for count in re.findall(r"\)\{(\d{1,20})", pattern):
        size *= max(1, int(count))
    return size * max(map(int, re.findall(r"[^)]\{(\d{1,20})", pattern)), default=1)


Pattern = Annotated[str, Field(min_length=1), AfterValidator(_validate_pattern)]


def find_matches(pattern: str, text: str, flags: int = 0) -> Iterator[regex.Match[str]]:
    """Yield the matches of `pattern` in `text`.

    Raises:
        StepError: Matching took longer than `REGEX_TIMEOUT_SECONDS`.
    """
    try:
        yield from regex.finditer(
            pattern, text, flags, timeout=REGEX_TIMEOUT_SECONDS, concurrent=True
        )
    except TimeoutError:
        raise StepError(
            f"the regex '{pattern}' ran for {REGEX_TIMEOUT_SECONDS} s on {len(text):,} characters; "
            "rewrite it without nested repeats"
        ) from None


def _coerce_group_number(group: Any) -> Any:
    return int(group) if isinstance(group, str) and group.isdecimal() else group


class RegexSearch(Config):
    pattern: Pattern
    group: Annotated[int | str, BeforeValidator(_coerce_group_number)] = 0
    """A group's number or name; 0 is the whole match."""
    case_sensitive: bool = True
    multiline: bool = False
    dotall: bool = False

    @model_validator(mode="after")
    def _check_group_exists(self, info: ValidationInfo) -> Self:
        if get_load_context(info):
            compiled = regex.compile(self.pattern)
            if self.group not in (*range(compiled.groups + 1), *compiled.groupindex):
                raise ValueError(f"the regex '{self.pattern}' has no group {self.group!r}")
        return self

    def iterate_groups(self, text: str) -> Iterator[str | None]:
        """Yield `group` of each match in `text`, or None if the group did not participate."""
        flags = (
            (0 if self.case_sensitive else regex.IGNORECASE)
            | (regex.MULTILINE if self.multiline else 0)
            | (regex.DOTALL if self.dotall else 0)
        )
        return (match[self.group] for match in find_matches(self.pattern, text, flags))
