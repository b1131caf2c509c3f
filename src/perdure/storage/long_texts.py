"""Resolves `LongText` references in JSON values."""

from typing import Any

from perdure.core.messages import LongText
from perdure.storage.content_store import ContentStore


async def resolve_long_texts(store: ContentStore, value: Any) -> Any:
    """Return a copy of `value` in which each serialised `LongText` is replaced by its text."""
    if isinstance(value, list):
        return [await resolve_long_texts(store, item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == LongText.model_fields.keys():
        return await store.get_text(LongText.model_validate(value))
    return {key: await resolve_long_texts(store, item) for key, item in value.items()}
