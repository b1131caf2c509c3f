"""Checks the return values of functions, and converts them to types that the worker can load."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from perdure.errors import StepError
from perdure.functions.chatdev import AttachmentRecord, AttachmentRef, Message, MessageBlock

_RESULT_FIELD_TYPES = frozendict(content=str, metadata=dict, drop=bool)


@dataclass(frozen=True)
class ToolContent:
    """A tool's result before it is redacted and stored."""

    text: str
    attachments: tuple[AttachmentRef, ...]
    json_text: str | None = None
    """The JSON of a bool or None, whose `text` is spelled as in Python."""


def convert_tool_result(result: Any) -> ToolContent:
    """Separate the text and the attachments of a tool's return value."""
    blocks = _convert_to_blocks(result)
    texts = (
        _format_result_text(block.text or block.data or "")
        for block in blocks
        if not block.attachment
    )
    attachments = (
        AttachmentRef(
            ref.attachment_id,
            ref.mime_type,
            ref.name,
            local_path=ref.local_path,
            data_uri=ref.data_uri,
        )
        for block in blocks
        if (ref := block.attachment)
    )
    json_text = json.dumps(result) if isinstance(result, bool | None) else None
    return ToolContent("\n".join(texts), tuple(attachments), json_text)


def convert_condition_result(result: object, name: str) -> bool:
    """Require a bool: the string "False" is truthy, and a missing `return` is falsy.

    Raises:
        StepError: The condition `name` returned another type.
    """
    result_type = type(result)
    is_numpy_bool = (result_type.__module__, result_type.__name__) == ("numpy", "bool")
    if not (isinstance(result, bool) or is_numpy_bool):
        raise StepError(
            f"the condition '{name}' returned {result_type.__name__}, expected bool; "
            "return True or False"
        )
    return bool(result)


def convert_processor_result(result: Any, name: str) -> dict[str, Any] | None:
    """Return a JSON object with `content` and `metadata`, or None if the message is dropped.

    Raises:
        StepError: The processor `name` returned an unsupported type.
    """
    if result is None:
        return None
    if isinstance(result, str):
        result = {"content": str(result)}
    elif hasattr(result, "text_content"):  # ChatDev's message type
        result = {"content": result.text_content(), "metadata": result.metadata}
    if mismatch := _describe_type_mismatch(result):
        raise StepError(f"the processor '{name}' returned {mismatch}")
    if result.get("drop"):
        return None
    content = result.get("content")
    return {
        "content": None if content is None else str.__str__(content),  # Discards a subclass.
        "metadata": to_jsonable_python(result.get("metadata") or {}, fallback=str),
    }


def _convert_to_blocks(result: Any) -> list[MessageBlock]:
    if isinstance(result, Message):
        return result.blocks()
    items = result if isinstance(result, list | tuple) and result else [result]
    if all(isinstance(item, MessageBlock | AttachmentRecord) for item in items):
        return [
            item.as_message_block() if isinstance(item, AttachmentRecord) else item
            for item in items
        ]
    return [MessageBlock.text_block(_format_result_text(result))]


def _format_result_text(value: Any) -> str:
    if isinstance(value, Mapping | list | tuple | BaseModel) or is_dataclass(value):
        return json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False)
    return str.__str__(str(value))  # `__str__` may return a subclass.


def _describe_type_mismatch(result: object) -> str | None:
    expected_dict = "a dict with the keys 'content', 'metadata' or 'drop'"
    if not isinstance(result, dict):
        return f"{type(result).__name__}, expected str, None, a Message or {expected_dict}"
    for key, value in result.items():
        expected_type = _RESULT_FIELD_TYPES.get(key)
        if expected_type is None:
            return f"a dict with the unknown key {key!r}, expected {expected_dict}"
        if value is not None and not isinstance(value, expected_type):
            return (
                f"a dict whose '{key}' is {type(value).__name__}, expected {expected_type.__name__}"
            )
    return None
