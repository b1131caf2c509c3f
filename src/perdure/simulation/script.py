"""Parses and serves the scripted replies that replace models, people and code."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from json import dumps
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, JsonValue, model_validator

from perdure.core.error_codes import ErrorCode
from perdure.errors import Invalid
from perdure.graph.config.base import (
    Config,
    Duration,
    LoadContext,
    NonBlankStr,
    format_unknown_name_error,
)
from perdure.graph.config.source import (
    Problem,
    SourceLocation,
    YamlMapping,
    convert_to_plain_data,
    find_location,
)
from perdure.graph.loading.loader import InvalidGraphError
from perdure.graph.loading.reader import UnreadableFileError, read_yaml
from perdure.graph.loading.validation import validate_config
from perdure.wire.failures import CodedStepError, FailureCode


class ScriptedReply(Config):
    """One entry of a script."""

    model_config = ConfigDict(extra="forbid")

    text: str = ""
    """The reply, or the comment on `choice`."""
    data: Annotated[JsonValue, BeforeValidator(convert_to_plain_data)] = None
    """A value whose JSON replaces `text`."""
    choice: str | None = None
    error: NonBlankStr | None = None
    """The message with which the step fails instead of replying."""
    after: Duration = 0
    """How long the reply takes on the virtual clock."""
    code: ErrorCode | None = None
    """The code of `error`. The default is `model_error` for a model, or else `step_failed`."""

    @model_validator(mode="after")
    def _check_error_has_no_content(self) -> Self:
        if self.error is not None and (self.text or self.data is not None or self.choice):
            raise ValueError("'error' cannot be combined with 'text', 'data' or 'choice'")
        if self.code and self.error is None:
            raise ValueError("'code' requires 'error'")
        return self

    def get_content(self) -> str:
        """Return `text`, or `data` as JSON. Raises `StepError` if the reply has `error`."""
        if self.error is not None:
            raise CodedStepError(self.error, FailureCode(self.code or FailureCode.STEP_FAILED))
        return self.text if self.data is None else dumps(self.data, ensure_ascii=False)


@dataclass(frozen=True)
class ReplyContext:
    """The argument of a reply function."""

    node: str
    number: int
    """1 for the node's first reply in the simulation."""
    inputs: tuple[str, ...]


type ReplySpec = str | Mapping[str, Any] | None
"""A text, or the fields of a `ScriptedReply`. None selects a placeholder."""
type ReplyFunction = Callable[[ReplyContext], ReplySpec]
type ReplySource = (
    Mapping[str, ReplySpec | Sequence[ReplySpec] | ReplyFunction] | ReplyFunction | str | Path
)
"""Replies by node id, one function for all nodes, or the path of a YAML file."""


class ReplyScript:
    def __init__(self, replies: ReplySource | None, names: Collection[str], project: Path) -> None:
        """Parse a script.

        Args:
            replies: The script. None selects placeholders for all nodes.
            names: The node ids and processor names that may have replies.
            project: The directory that a path in `replies` is relative to.

        Raises:
            Invalid: The file cannot be read, a name is not in `names`, or a reply is malformed.
        """
        self.new_reply_count = 0
        """The number of replies so far that did not merely repeat the node's previous reply."""
        self._project_directory = project
        self._reply_counts = Counter[str]()
        self._latest_replies: dict[str, ScriptedReply | None] = {}
        self._sources: dict[str, list[ScriptedReply | None] | ReplyFunction] = {}
        if isinstance(replies, str | Path):
            replies = _read_replies_file(project / replies, str(replies))
        if callable(replies):
            replies = dict.fromkeys(names, replies)
        for name, source in (replies or {}).items():
            location = replies.get_key_location(name) if isinstance(replies, YamlMapping) else None
            if name not in names:
                problem = format_unknown_name_error("node", name, names)
                raise Invalid(f"{location or 'replies'}: {problem} (control nodes take no replies)")
            self._sources[name] = (
                source if callable(source) else self._parse_replies(source, location)
            )

    def get_next_reply(self, name: str, inputs: Sequence[str]) -> tuple[ScriptedReply | None, int]:
        """Return the next reply or None, and its 1-based number. A list's last entry repeats."""
        self._reply_counts[name] += 1
        source, number = self._sources.get(name) or [None], self._reply_counts[name]
        if callable(source):
            reply = self._parse_reply(source(ReplyContext(name, number, tuple(inputs))), None)
            self.new_reply_count += number == 1 or reply != self._latest_replies[name]
            self._latest_replies[name] = reply
            return reply, number
        self.new_reply_count += number <= len(source)
        return source[min(number, len(source)) - 1], number

    def list_nodes_with_unused_replies(self) -> tuple[str, ...]:
        return tuple(
            name
            for name, source in self._sources.items()
            if not callable(source) and self._reply_counts[name] < len(source)
        )

    def _parse_replies(
        self, source: Any, location: SourceLocation | None
    ) -> list[ScriptedReply | None]:
        entries = enumerate(source if isinstance(source, list | tuple) else [source])
        return [
            self._parse_reply(entry, location and find_location(source, [index], location))
            for index, entry in entries
        ]

    def _parse_reply(self, entry: Any, location: SourceLocation | None) -> ScriptedReply | None:
        if entry is None:
            return None
        load_context = LoadContext(self._project_directory, None, {})
        fields = {"text": entry} if isinstance(entry, str) else entry
        reply = validate_config(
            ScriptedReply, fields, location or SourceLocation("replies", 0), load_context
        )
        if reply is None or load_context.problems:
            lines = [
                f"{problem.location if location else 'replies'}: {problem.text}"
                for problem in load_context.problems
            ]
            raise Invalid(
                "\n".join([*lines, "a reply is a text, or has text, data, choice, error, after"])
            )
        return reply


def _read_replies_file(path: Path, name: str) -> Mapping[str, Any]:
    problems: list[Problem] = []
    try:
        document = read_yaml(path.read_bytes(), name, problems)
    except OSError as error:
        raise Invalid(f"cannot read {name}: {error.strerror}; check the path") from None
    except UnreadableFileError as error:
        raise InvalidGraphError([error.problem]) from None
    if problems:
        raise InvalidGraphError(problems)
    if not isinstance(document, YamlMapping | None):
        raise Invalid(f"{name}:1: write each node's id with its replies, as in `Writer: A draft`")
    return document or {}
