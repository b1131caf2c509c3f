"""Stores a growing list of messages incrementally, so that steps do not repeat it in history."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from perdure.core.messages import Blob, Message, MessageBundle

_MAX_INLINE_BYTES = 4096


@dataclass
class _StoredPrefix:
    messages: Sequence[Message] = ()
    blob: Blob | None = None


class MessageBundler:
    """Remembers which prefix of each message list is already stored."""

    def __init__(self) -> None:
        self._stored_prefixes: dict[str, _StoredPrefix] = {}

    async def bundle_messages(
        self,
        list_id: str,
        messages: Sequence[Message],
        store_bundle: Callable[[MessageBundle], Awaitable[Blob]],
    ) -> MessageBundle:
        """Return `messages` as a reference to their stored prefix plus the remaining messages.

        Args:
            list_id: Identifies the list across calls.
            messages: The whole list.
            store_bundle: Called if the remaining messages exceed `_MAX_INLINE_BYTES`.
        """
        prefix = self._stored_prefixes.get(list_id, _StoredPrefix())
        if messages[: len(prefix.messages)] != prefix.messages:
            prefix = _StoredPrefix()
        recent = tuple(messages[len(prefix.messages) :])
        bundle = MessageBundle(previous_page=prefix.blob, recent=recent)
        if len(recent) < 2 or sum(map(_estimate_message_size, recent)) <= _MAX_INLINE_BYTES:
            return bundle
        blob = await store_bundle(bundle)
        self._stored_prefixes[list_id] = _StoredPrefix(messages, blob)
        return MessageBundle(previous_page=blob)


def _estimate_message_size(message: Message) -> int:
    text_size = len(message.text) if isinstance(message.text, str) else 160
    return 60 + text_size + 250 * len(message.attachments)
