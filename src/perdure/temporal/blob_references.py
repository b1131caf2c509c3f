"""Finds the stored content that a history, a schedule or a record refers to."""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload

from perdure.core.messages import Blob
from perdure.errors import UnavailableError
from perdure.storage.cipher import Cipher
from perdure.storage.content_store import DIGEST_PATTERN, ContentStore, MissingBlobError
from perdure.temporal.codec import EncryptionCodec

_SUPPORTED_ENCODINGS = (b"", b"json/plain", b"json/protobuf", b"binary/null", b"binary/plain")
_EXTERNAL_REFERENCE_TYPE = b"temporal.api.sdk.v1.ExternalStorageReference"
_logger = logging.getLogger(__name__)


def iterate_payloads(value: Any) -> Iterator[Payload]:
    """Yield the payloads in a protobuf message, recursively. They are references, not copies."""
    if isinstance(value, Payload):
        yield value
    elif isinstance(value, Message):
        for field, field_value in value.ListFields():
            if field.message_type:
                yield from iterate_payloads(field_value)
    elif not isinstance(value, str | bytes | int | float):
        for item in value.values() if hasattr(value, "values") else value:
            yield from iterate_payloads(item)


class BlobReferenceCollector:
    """Collects referenced digests in `digests`, following stored records transitively."""

    def __init__(self, store: ContentStore, cipher: Cipher) -> None:
        self.digests: set[str] = set()
        self._store = store
        self._codec = EncryptionCodec(cipher)
        self._visited_digests: set[str] = set()

    async def add_message(self, message: Message, workflow_type: str) -> None:
        """Collect the references in each payload of `message`.

        Raises:
            UnavailableError: A payload that may contain references uses an unknown codec.
        """
        for payload in iterate_payloads(message):
            [payload] = await self._codec.decode([payload])
            may_have_references = workflow_type.startswith("Perdure") or payload.external_payloads
            if (
                may_have_references
                and payload.metadata.get("encoding", b"") not in _SUPPORTED_ENCODINGS
            ):
                raise UnavailableError(
                    f"a {workflow_type} workflow is encoded by a codec that is not Perdure's, "
                    "so the stored payloads that it uses cannot be determined"
                )
            if not (digest := _get_external_digest(payload)):
                await self.add_json(payload.data)
            elif data := await self._load_unvisited_blob(digest):
                [payload] = await self._codec.decode([Payload.FromString(data)])
                await self.add_json(payload.data)

    async def add_json(self, data: bytes, follow: bool = True) -> None:
        """Collect the references in `data`, and with `follow` those in the records it names."""
        pending_items = [data]
        while pending_items:
            for digest, is_record in _iterate_blob_references(pending_items.pop()):
                self.digests.add(digest)
                if follow and is_record and (record := await self._load_unvisited_blob(digest)):
                    pending_items.append(record)

    async def _load_unvisited_blob(self, digest: str) -> bytes | None:
        self.digests.add(digest)
        if digest not in self._visited_digests:
            self._visited_digests.add(digest)
            try:
                return await self._store.get(Blob(sha256=digest, size=0))
            except MissingBlobError:
                _logger.info("Referenced blob %s is missing", digest)
        return None


def _get_external_digest(payload: Payload) -> str | None:
    """Return the digest if `payload` is a reference to a payload in the content store."""
    if payload.metadata.get("messageType") != _EXTERNAL_REFERENCE_TYPE:
        return None
    digest = str(json.loads(payload.data).get("claimData", {}).get("sha256"))
    return digest if DIGEST_PATTERN.fullmatch(digest) else None


def _iterate_blob_references(data: bytes) -> Iterator[tuple[str, bool]]:
    """Yield each digest in `data`, and whether it names a record rather than a text or file."""
    pending_items: list[tuple[Any, bool]] = []
    if b'"sha256"' in data:
        with suppress(ValueError):
            pending_items.append((json.loads(data), False))
    while pending_items:
        value, is_file = pending_items.pop()
        if isinstance(value, list):
            pending_items += [(item, is_file) for item in value]
        elif isinstance(value, dict):
            if "size" in value and DIGEST_PATTERN.fullmatch(str(value.get("sha256"))):
                yield value["sha256"], not (is_file or "preview" in value)
            contains_files = is_file or "mime_type" in value
            pending_items += [(item, contains_files) for item in value.values()]
