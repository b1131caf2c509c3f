"""Reads and stores the attachments of a task or an answer."""

import asyncio
from collections.abc import Iterable, Iterator
from copy import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from perdure.core.messages import Attachment
from perdure.core.paths import resolve_project_path
from perdure.core.text import decode_plain_text, decode_text, sanitize_file_name
from perdure.errors import Invalid
from perdure.storage.content_store import ContentStore

MAX_FILE_BYTES = 512 * 2**20
MAX_FILES = 5000
type Upload = tuple[str, bytes]
type Attachable = str | Path | Upload
"""The path of a file or directory, or a file name with its content."""


def normalize_to_list(items: Any) -> list[Any]:
    """Wrap a single string, path or upload in a list, so that it is not iterated."""
    is_upload = isinstance(items, tuple) and bytes in map(type, items)
    return [items] if is_upload or isinstance(items, str | Path) else [*(items or ())]


async def store_attachments(
    store: ContentStore, items: Iterable[Attachable], project: Path, request_id: str = ""
) -> tuple[Attachment, ...]:
    """Store files, the visible files of directories, and uploads.

    Args:
        store: The store that receives the content.
        items: One `Attachable` or several.
        project: The directory against which relative paths are resolved.
        request_id: The request being answered, if any. It is part of a text attachment's id.

    Returns:
        The attachments, one for each distinct workspace path.

    Raises:
        Invalid: A file is missing, unreadable or too large, there are more than `MAX_FILES`, or
            two different files have the same path.
    """
    sources: list[tuple[str, Path | bytes, str | None]] = []
    for item in normalize_to_list(items):
        if isinstance(item, tuple):
            if [*map(type, item)] != [str, bytes]:
                raise Invalid("an attachment is a path, or a name with its content as bytes")
            upload_name, upload_content = item
            base_name = upload_name.replace("\\", "/").rpartition("/")[2]
            sources.append((sanitize_file_name(base_name), upload_content, None))
        else:
            for file in _iterate_attachment_files(item, project):
                sources.append(file)
                if len(sources) > MAX_FILES:
                    raise Invalid(f"over {MAX_FILES:,} files are attached; attach an archive")
    attachments_by_path: dict[str, Attachment] = {}
    for name, content, path in sources:
        if (printable_name := name.encode(errors="replace").decode()) != name:
            raise Invalid(f"cannot attach {printable_name}: its name is not UTF-8; rename the file")
        data = content if isinstance(content, bytes) else await _read_attachment(content)
        attachment = await store.put_attachment(name, data, path=path)
        if not path and (text := decode_plain_text(data)) is not None:
            renamed_attachment = _rename_by_text_digest(attachment, f"{request_id}\n{name}\n{text}")
            if not _has_path_conflict(renamed_attachment, attachments_by_path):
                attachment = renamed_attachment
        if attachment.mime_type.startswith("text/"):
            decode_text(data, name)  # raises if the content is binary
        if _has_path_conflict(attachment, attachments_by_path):
            raise Invalid(f"two attached directories have different files at {name}; rename one")
        attachments_by_path[attachment.path] = attachment
    return tuple(attachments_by_path.values())


def _rename_by_text_digest(attachment: Attachment, text: str) -> Attachment:
    """Derive the id from `text`, so that the path in a prompt does not depend on the encoding."""
    attachment_id = sha256(text.encode()).hexdigest()[: len(attachment.id)]
    return replace(
        attachment, id=attachment_id, path=attachment.path.replace(attachment.id, attachment_id, 1)
    )


def _has_path_conflict(attachment: Attachment, attachments_by_path: dict[str, Attachment]) -> bool:
    return attachments_by_path.get(attachment.path, attachment).content != attachment.content


def resolve_attachment_path(input_path: str | Path, project: Path) -> Path:
    if not input_path:  # such as an unset shell variable; it would resolve to the whole project
        raise Invalid("an attachment's path is empty; pass a file or a directory")
    return resolve_project_path(input_path, project)


def _iterate_attachment_files(
    input_path: str | Path, project: Path
) -> Iterator[tuple[str, Path, str | None]]:
    path = resolve_attachment_path(input_path, project)
    try:
        if path.is_file():
            yield path.name, path, None
        elif path.is_dir():
            root = path.resolve()
            files = list(_iterate_visible_files(root))
            if not files:
                raise Invalid(f"the directory {input_path} has no files to attach")
            for file in files:
                name = file.relative_to(root.parent).as_posix()
                yield name, file, f"attachments/{name}"
        else:
            raise Invalid(f"cannot attach {input_path}: there is no such file or directory")
    except OSError as error:
        raise Invalid(f"cannot attach {input_path}: {error.strerror} ({error.filename})") from None


def _iterate_visible_files(directory: Path) -> Iterator[Path]:
    """Skip hidden files (`.env`, `.git`) and symlinks, because attachments may go to a model."""
    for path in sorted(directory.iterdir()):  # `glob` would silently skip an unreadable directory
        if path.name.startswith(".") or path.is_symlink():
            continue
        if path.is_dir():
            yield from _iterate_visible_files(path)
        elif path.is_file():
            yield path


async def _read_attachment(file: Path) -> bytes:
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise Invalid(f"{file} is over {MAX_FILE_BYTES >> 20} MiB; split it or attach a part")
        return await asyncio.to_thread(file.read_bytes)
    except OSError as error:
        raise Invalid(f"cannot attach {file}: {error.strerror}") from None
