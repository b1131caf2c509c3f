"""Content-addressed storage for long texts, files and records."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256

from cachetools import TTLCache

from perdure.core.messages import (
    Attachment,
    Blob,
    LongText,
    Message,
    MessageBundle,
    format_message_text,
)
from perdure.core.paths import guess_mime_type
from perdure.core.record import Record
from perdure.core.text import sanitize_file_name
from perdure.errors import UnavailableError
from perdure.storage.blobs import BlobStore
from perdure.storage.cipher import CorruptBlobError
from perdure.wire.events import Journal, JournalEvent, JournalPage, count_events

MAX_INLINE_BYTES = 1024
DIGEST_PATTERN = re.compile(r"[0-9a-f]{64}")
CONTENT_PREFIX = "content"
TOMBSTONE_PREFIX = "condemned"
"""Has one blob per two-character digest prefix, listing the digests that `prune` may delete."""
BACKUP_SUFFIX = ".spare"
"""The name suffix of a second copy, made when content is written while it has a tombstone."""
_REWRITE_INTERVAL_SECONDS = 60
_CACHE_BYTES = 64 * 2**20
_CACHE_SECONDS = 600


class MissingBlobError(UnavailableError):
    """Referenced content is not in the store."""


class ContentStore:
    """Stores each value once, under its SHA-256 digest, with an in-memory read cache."""

    def __init__(self, blobs: BlobStore) -> None:
        self.blobs = blobs
        self._read_cache: TTLCache[str, bytes] = TTLCache(
            _CACHE_BYTES, _CACHE_SECONDS, getsizeof=lambda data: len(data) + 200
        )
        self._recent_writes: TTLCache[str, bool] = TTLCache(10_000, _REWRITE_INTERVAL_SECONDS)

    async def put(self, data: bytes) -> Blob:
        """Store `data`. Existing content is rewritten, as `prune` retains recent writes."""
        digest = sha256(data).hexdigest()
        if digest not in self._recent_writes:
            await self.blobs.write(get_content_blob_name(digest), data)
            with suppress(FileNotFoundError):
                if digest.encode() in await self.blobs.read(f"{TOMBSTONE_PREFIX}/{digest[:2]}"):
                    await self.blobs.write(get_content_blob_name(digest) + BACKUP_SUFFIX, data)
            self._recent_writes[digest] = True
            self._cache_content(digest, data)
        return Blob(sha256=digest, size=len(data))

    async def get(self, blob: Blob) -> bytes:
        """Return the content of `blob`, verified against its digest.

        Raises:
            MissingBlobError: It is not stored.
            CorruptBlobError: The stored bytes were damaged or altered.
        """
        data = self._read_cache.get(blob.sha256)
        if data is None:
            data = await self._read_content(blob.sha256)
            self._cache_content(blob.sha256, data)
        return data

    async def _read_content(self, digest: str) -> bytes:
        for suffix in ("", BACKUP_SUFFIX):
            with suppress(FileNotFoundError):
                name = get_content_blob_name(digest) + suffix
                data = await self.blobs.read(name)
                verify_content(name, data)
                return data
        raise MissingBlobError(
            f"stored payload {digest[:12]} is missing; every command and worker of "
            "a run must use the same storage (PERDURE_HOME or PERDURE_STORAGE)"
        )

    def _cache_content(self, digest: str, data: bytes) -> None:
        if len(data) < _CACHE_BYTES // 2:
            self._read_cache[digest] = data

    async def put_record(self, record: Record) -> Blob:
        return await self.put(record.encode())

    async def get_record[R: Record](self, blob: Blob, model: type[R]) -> R:
        return model.model_validate_json(await self.get(blob))

    async def put_text(self, text: str) -> str | LongText:
        """Return `text` if it fits in `MAX_INLINE_BYTES`. Otherwise store it as a `LongText`."""
        data = text.encode(errors="replace")
        if len(data) <= MAX_INLINE_BYTES:
            return data.decode()
        blob = await self.put(data)
        preview = text.lstrip()[:60].encode(errors="replace").decode()
        return LongText(sha256=blob.sha256, size=blob.size, preview=preview)

    async def get_text(self, text: str | LongText) -> str:
        return text if isinstance(text, str) else (await self.get(text)).decode()

    async def load_message_text(self, message: Message) -> str:
        return format_message_text(await self.get_text(message.text), message.attachments)

    async def load_message_texts(self, messages: Iterable[Message]) -> list[tuple[Message, str]]:
        return [(message, await self.load_message_text(message)) for message in messages]

    async def load_messages(self, bundle: MessageBundle) -> list[Message]:
        pages = [bundle.recent]
        while bundle.previous_page:
            bundle = await self.get_record(bundle.previous_page, MessageBundle)
            pages.append(bundle.recent)
            await asyncio.sleep(0)
        return [message for page in reversed(pages) for message in page]

    async def load_events(self, journal: Journal, skip: int = 0) -> list[JournalEvent]:
        """Return the events after the first `skip`, without reading the skipped pages."""
        events: list[JournalEvent] = []
        pending_entries = list(reversed(journal.entries))
        while pending_entries:
            entry = pending_entries.pop()
            if count_events(entry) <= skip:
                skip -= count_events(entry)
            elif isinstance(entry, JournalPage):
                pending_entries += reversed((await self.get_record(entry.content, Journal)).entries)
            else:
                events.append(entry)
        return events

    async def put_attachment(
        self, name: str, data: bytes, mime_type: str | None = None, path: str | None = None
    ) -> Attachment:
        """Store a file as an attachment. This does not write it to the workspace."""
        content = await self.put(data)
        short_id = content.sha256[:16]
        return Attachment(
            id=short_id,
            name=name,
            mime_type=mime_type or guess_mime_type(name) or "application/octet-stream",
            content=content,
            path=path or f"attachments/{short_id}/{sanitize_file_name(name)}",
        )


def verify_content(name: str, data: bytes) -> None:
    """Raise `CorruptBlobError` unless `data` has the digest in the content blob's `name`."""
    if name.removesuffix(BACKUP_SUFFIX) != get_content_blob_name(sha256(data).hexdigest()):
        raise CorruptBlobError(
            f"the blob {name} does not match its SHA-256; restore it from a backup"
        )


def get_content_blob_name(digest: str) -> str:
    if not DIGEST_PATTERN.fullmatch(digest):
        raise ValueError(f"{digest!r} is not a SHA-256")
    return f"{CONTENT_PREFIX}/{digest[:2]}/{digest[2:]}"
