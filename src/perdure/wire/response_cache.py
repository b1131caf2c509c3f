"""Model responses of an earlier run, stored for `--reuse`."""

from perdure.core.messages import Attachment, Blob, LongText
from perdure.core.record import Record


class CachedResponse(Record):
    request: str
    """The SHA-256 of everything in the request that determines the response."""
    text: str | LongText = ""
    attachments: tuple[Attachment, ...] = ()
    turn: Blob | None = None
    """If the response called tools: a stored `MessageBundle` that ends with it."""


class ResponseCache(Record):
    by_request: dict[str, dict[str, list[CachedResponse]]]
    """By request digest, then by step id."""
