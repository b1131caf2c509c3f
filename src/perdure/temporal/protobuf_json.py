"""Parses protobuf JSON, whose bytes fields may use either base64 alphabet."""

import json
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

_URL_SAFE_ALPHABET = str.maketrans("+/", "-_")


def parse_message[MessageT: Message](data: bytes | str, message: MessageT) -> MessageT:
    """Merges `data` into `message`, ignoring unknown fields. Raises `ParseError` if it is invalid.

    protobuf writes standard base64 but reads it with `urlsafe_b64decode`, which warns about
    `+` and `/` and will discard them in a later Python. They are translated first.
    """
    try:
        document = _translate_message(json.loads(data), message.DESCRIPTOR)
        return json_format.ParseDict(document, message, ignore_unknown_fields=True)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise json_format.ParseError(f"Failed to parse JSON: {error}") from error


def _translate_message(document: Any, descriptor: Any) -> Any:
    if not isinstance(document, dict):
        return document
    for key, value in document.items():
        field = descriptor.fields_by_camelcase_name.get(key) or descriptor.fields_by_name.get(key)
        if field is not None:
            document[key] = _translate_field(value, field)
    return document


def _translate_field(value: Any, field: Any) -> Any:
    if isinstance(value, str):
        return value.translate(_URL_SAFE_ALPHABET) if field.type == field.TYPE_BYTES else value
    if isinstance(value, list):
        return [_translate_field(item, field) for item in value]
    if not isinstance(value, dict) or field.message_type is None:
        return value
    if field.message_type.GetOptions().map_entry:
        value_field = field.message_type.fields_by_name["value"]
        return {key: _translate_field(item, value_field) for key, item in value.items()}
    return _translate_message(value, field.message_type)
