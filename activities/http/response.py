"""Converts an HTTP response to a message."""

import logging
import mimetypes
import re
from email.message import Message as MimeHeaders
from pathlib import PurePosixPath

lazy import httpx2

from perdure.activities.runtime.context import ActivityContext
from perdure.core.messages import Message

logger = logging.getLogger(__name__)

_TEXT_MEDIA_TYPE = re.compile(
    r"text/.*|application/(.*[+-])?(json|jsonl|ndjson|xml|yaml|javascript|urlencoded)"
)


async def build_response_message(
    context: ActivityContext, response: httpx2.Response, body: bytes
) -> Message:
    """Return `body` as text if it is text, and otherwise as an attachment. Redact credentials."""
    headers = MimeHeaders()
    for name in ("Content-Type", "Content-Disposition"):
        if name in response.headers:
            headers[name] = response.headers[name]
    media_type = headers.get_content_type()  # text/plain if the header is absent
    body = context.secrets.redact_file(body)
    if not body or _TEXT_MEDIA_TYPE.fullmatch(media_type):
        try:
            text = body.decode(headers.get_content_charset() or "utf-8").removeprefix("\ufeff")
            return Message(role="assistant", text=await context.store.put_text(text))
        except UnicodeError, LookupError:
            logger.info("%s: the response is not text in its charset", context.metadata.step)
    if "Content-Type" not in headers:
        media_type = "application/octet-stream"
    path = context.secrets.redact(headers.get_filename() or response.url.path)
    name = PurePosixPath(path.replace("\\", "/")).name or "response"
    if "." not in name:
        name += mimetypes.guess_extension(media_type) or ""
    attachment = await context.store.put_attachment(name, body, media_type)
    return Message(role="assistant", attachments=(attachment,))
