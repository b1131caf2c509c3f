"""The types that function files written for ChatDev import from it.

For compatibility, this module mirrors the names, fields and signatures of ChatDev 2.0's public
types. ChatDev (https://github.com/OpenBMB/ChatDev) is licensed under the Apache License 2.0
(Apache-2.0). User code depends on these names, so do not rename them.
"""

import mimetypes
import re
from dataclasses import dataclass, field, replace
from enum import StrEnum
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from perdure.core.paths import guess_mime_type
from perdure.core.text import sanitize_file_name
from perdure.functions.decorators import ParamMeta as ParamMeta
from perdure.functions.workspace import ATTACHMENTS_DIRECTORY, Workspace


class MessageRole(StrEnum):
    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"


class MessageBlockType(StrEnum):
    TEXT = "text"
    IMAGE = "image"
    AUDIO = "audio"
    VIDEO = "video"
    FILE = "file"
    DATA = "data"

    @classmethod
    def from_mime_type(cls, mime_type: str | None) -> Self:
        family = (mime_type or "").partition("/")[0]
        return cls(family if family in ("image", "audio", "video") else "file")


@dataclass
class AttachmentRef:
    attachment_id: str
    mime_type: str | None = None
    name: str | None = None
    size: int | None = None
    sha256: str | None = None
    local_path: str | None = None
    remote_file_id: str | None = None
    data_uri: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass
class MessageBlock:
    type: MessageBlockType
    text: str | None = None
    attachment: AttachmentRef | None = None
    data: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def text_block(cls, text: str) -> Self:
        return cls(MessageBlockType.TEXT, text)

    def describe(self) -> str:
        if self.attachment:
            return f"[{self.type} attachment: {self.attachment.name}]"
        return self.text or ("" if self.type == "text" else f"[{self.type} block]")


@dataclass
class Message:
    role: MessageRole
    content: str | list[MessageBlock]
    name: str | None = None
    tool_call_id: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    tool_calls: list[Any] = field(default_factory=list)
    keep: bool = False
    preserve_role: bool = False

    def blocks(self) -> list[MessageBlock]:
        content = self.content
        return [MessageBlock.text_block(content)] if isinstance(content, str) else list(content)

    def text_content(self) -> str:
        return "\n".join(block.describe() for block in self.blocks())

    def with_content(self, content: str | list[MessageBlock]) -> Self:
        return replace(self, content=content)

    def with_role(self, role: MessageRole) -> Self:
        return replace(self, role=role)


@dataclass
class PromptResult:
    text: str
    blocks: list[MessageBlock] | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass
class AttachmentRecord:
    ref: AttachmentRef
    kind: MessageBlockType = MessageBlockType.FILE
    description: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    def as_message_block(self) -> MessageBlock:
        return MessageBlock(self.kind, attachment=self.ref)


class AttachmentStore:
    """The files under `attachments/`. A new file's id is its hash, so a retry adds no duplicate."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.root = workspace.root / ATTACHMENTS_DIRECTORY

    def register_file(self, file_path: Path | str, **options: Any) -> AttachmentRecord:
        path = Path(file_path).absolute()
        is_in_workspace = path.is_relative_to(self._workspace.root)
        data = self._workspace.read(path) if is_in_workspace else path.read_bytes()
        options["display_name"] = options.get("display_name") or path.name
        return self.register_bytes(data, **options)

    def register_bytes(
        self,
        data: bytes | bytearray,
        *,
        mime_type: str | None = None,
        display_name: str | None = None,
        description: str | None = None,
        extra: dict[str, Any] | None = None,
        **_storage_options: Any,
    ) -> AttachmentRecord:
        name = display_name or "attachment" + (mimetypes.guess_extension(mime_type or "") or "")
        path = self.root / sha256(data).hexdigest()[:16] / sanitize_file_name(name)
        self._workspace.write(path, bytes(data))
        record = self._build_record(path, len(data), mime_type)
        return replace(record, description=description, extra=extra or {})

    def list_records(self) -> dict[str, AttachmentRecord]:
        entries = self._workspace.walk(self.root) if self.root.is_dir() else ()
        records = (
            self._build_record(entry.path, entry.stat_result.st_size)
            for entry in entries
            if entry.type == "file"
        )
        return {record.ref.attachment_id: record for record in records}

    def get(self, attachment_id: str) -> AttachmentRecord | None:
        return self.list_records().get(attachment_id)

    def to_message_block(self, attachment_id: str) -> MessageBlock:
        return self.list_records()[attachment_id].as_message_block()

    def _build_record(
        self, path: Path, size: int, mime_type: str | None = None
    ) -> AttachmentRecord:
        mime_type = mime_type or guess_mime_type(path.name)
        attachment_id = get_attachment_id(self._workspace.get_relative_path(path))
        ref = AttachmentRef(attachment_id, mime_type, path.name, size, local_path=str(path))
        return AttachmentRecord(ref, MessageBlockType.from_mime_type(mime_type))


def get_attachment_id(path: str) -> str:
    """Return the hash of an individually attached file, or else the workspace path `path`."""
    match = re.fullmatch(rf"{ATTACHMENTS_DIRECTORY}/([0-9a-f]{{16}})/[^/]+", path)
    return match[1] if match else path


class FileToolContext:
    def __init__(self, context: dict[str, Any]) -> None:
        self.attachment_store: AttachmentStore = context["attachment_store"]
        self.workspace_root: Path = context["python_workspace_root"]
        self.session_root: Path = context["graph_directory"]
        self.resolve_under_workspace = Workspace(self.workspace_root).resolve
