"""The remote codec for Temporal UI. Requests and responses are `Payloads` in protobuf JSON."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from google.protobuf import json_format
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.converter import DefaultPayloadConverter
from temporalio.exceptions import TemporalError

from perdure.client.session import ClientSession
from perdure.errors import Invalid, PerdureError
from perdure.storage.long_texts import resolve_long_texts
from perdure.temporal.codec import EncryptionCodec
from perdure.temporal.protobuf_json import parse_message


class _PassthroughPayloadConverter(DefaultPayloadConverter):
    def from_payloads(self, payloads: Sequence[Payload], type_hints: Any = None) -> list[Any]:
        return list(payloads)


async def decode_payloads(session: ClientSession, body: bytes) -> str:
    """Fetch and decrypt the payloads in `body`, and inline the long texts that they reference.

    Raises:
        Invalid: `body` is malformed, or a payload cannot be fetched or decrypted.
    """
    converter = (await session.get_temporal_client()).data_converter
    with _parse_payloads(body) as input_payloads:
        payloads = await replace(
            converter, payload_converter_class=_PassthroughPayloadConverter
        ).decode(input_payloads)
        for payload in payloads:
            if payload.metadata.get("encoding") == b"json/plain" and b'"preview"' in payload.data:
                value = await resolve_long_texts(session.store, json.loads(payload.data))
                payload.data = json.dumps(value).encode()
        return json_format.MessageToJson(Payloads(payloads=payloads))


async def encode_payloads(session: ClientSession, body: bytes) -> str:
    """Encrypt the payloads in `body` if the project has an encryption key.

    Raises:
        Invalid: `body` is malformed.
    """
    codec = EncryptionCodec(session.home.cipher)
    with _parse_payloads(body) as input_payloads:
        return json_format.MessageToJson(Payloads(payloads=await codec.encode(input_payloads)))


@contextmanager
def _parse_payloads(body: bytes) -> Iterator[Sequence[Payload]]:
    try:
        yield parse_message(body, Payloads()).payloads
    except (json_format.Error, ValueError, PerdureError, TemporalError) as error:
        raise Invalid(f"the payloads cannot be read: {error.__cause__ or error}") from None
