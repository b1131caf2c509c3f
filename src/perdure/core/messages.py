"""Messages between nodes. Long texts and files are references to the content store."""

from collections.abc import Iterable, Sequence
from copy import replace
from operator import not_
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from perdure.core.error_codes import ErrorCode
from perdure.core.record import Record, stored_as

Role = Literal["system", "user", "assistant", "tool"]


class Blob(Record):
    """A reference to bytes in the content store."""

    sha256: str
    size: int


class LongText(Blob):
    """A reference to a UTF-8 text in the content store."""

    preview: str
    """The first visible characters, for Temporal UI. Empty if the text is blank."""


class Attachment(Record):
    """A file that is attached to a message."""

    id: str
    name: str
    mime_type: str
    content: Blob
    path: str
    """The file's path, relative to the run's workspace."""

    @property
    def kind(self) -> str:
        family = self.mime_type.partition("/")[0]
        return family if family in ("image", "audio", "video") else "file"


class Message(Record):
    """An input or output of a node."""

    role: Role = "user"
    text: str | LongText = ""
    attachments: tuple[Attachment, ...] = ()
    source: str = "UNKNOWN"
    keep: bool = False
    preserve_role: bool = False
    dynamic: bool = False
    """Whether the last edge that the message crossed was dynamic."""
    trace: Blob | None = None
    """The tool calls and results behind this reply. Only the node's own inbox keeps it."""
    metadata: dict[str, JsonValue] = {}
    data: str | LongText | None = Field(default=None, exclude_if=not_)
    """JSON that templates read as `data`. By default they parse `text`."""
    error_code: ErrorCode | None = Field(default=None, exclude_if=not_)
    """Set on the output of a failed step, which crosses only error edges. Delivery clears it."""

    def create_unit(self, text: str | LongText) -> Message:
        """Return one unit of a split: `text` with this message's role, source and metadata."""
        return Message(role=self.role, text=text, source=self.source, metadata=self.metadata)


class MessageBundle(Record):
    """A message list whose older part is a stored `MessageBundle`, which bounds its size."""

    previous_page: Annotated[Blob | None, stored_as("earlier")] = None
    recent: tuple[Message, ...] = ()


def set_default_source(outputs: Iterable[Message], node: str) -> list[Message]:
    return [
        replace(message, source=node) if message.source == "UNKNOWN" else message
        for message in outputs
    ]


def format_message_text(text: str, attachments: Iterable[Attachment]) -> str:
    """Return `text` and a label per attachment, as conditions, processors and scripts see it."""
    labels = [*map(_format_label, attachments)]
    return "\n".join([text, *labels] if text else labels)


def extract_attachments(
    text: str, candidates: Sequence[Attachment]
) -> tuple[str, tuple[Attachment, ...]]:
    """Invert `format_message_text`: return `text` without labels, and the labelled `candidates`."""
    attachments = []
    for attachment in reversed(candidates):
        prefix, label, suffix = text.rpartition(_format_label(attachment))
        if label:
            text = prefix.removesuffix("\n") + suffix
            attachments.append(attachment)
    return text, tuple(reversed(attachments))


def _format_label(attachment: Attachment) -> str:
    return f"[{attachment.kind} attachment: {attachment.name}]"


def format_inputs_as_prompt(inputs: Iterable[tuple[Message, str]]) -> str:
    """Join pairs of a message and its formatted text into one prompt."""
    return "\n\n".join(
        f"=== INPUT FROM {message.source} ({message.role}) ===\n\n{text}"
        for message, text in inputs
    )
