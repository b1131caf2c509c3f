"""Verifies the stored content that the digest of a human request covers."""

from perdure.core.messages import LongText
from perdure.storage.cipher import CorruptBlobError
from perdure.storage.content_store import ContentStore, MissingBlobError
from perdure.wire.approvals import HumanRequest


async def find_content_error(store: ContentStore, request: HumanRequest) -> str | None:
    """Return why `request` cannot be answered, or None if its texts and files are intact.

    Raises:
        UnavailableError: The storage is unreachable, or the encryption key is missing.
    """
    if request.question.compute_digest() != request.digest:
        return "the request's question does not match its digest"
    uncached_store = ContentStore(store.blobs)
    try:
        if form := request.question.form:
            await uncached_store.get_text(form.json_schema)
            await uncached_store.get_text(form.value)
        for edit in request.edits:
            await uncached_store.get_text(edit.changes)
        for message in await uncached_store.load_messages(request.question.inputs):
            if isinstance(message.text, LongText):
                await uncached_store.get(message.text)
            for attachment in message.attachments:
                await uncached_store.get(attachment.content)
    except (CorruptBlobError, MissingBlobError) as error:
        return f"the request's content is damaged or missing: {error}"
    return None
