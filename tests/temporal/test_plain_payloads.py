"""The arguments of an `activity` node stay readable for a worker without Perdure's codec."""

from types import SimpleNamespace

from temporalio.api.common.v1 import Payload

from perdure.temporal.codec import EncryptionCodec
from perdure.wire.nodes.activity import PLAIN_PAYLOAD_KEY


async def test_only_a_marked_payload_bypasses_encryption():
    cipher = SimpleNamespace(is_enabled=True, encrypt=lambda *_: b"ciphertext")
    payloads = [Payload(data=b"1", metadata={PLAIN_PAYLOAD_KEY: b"true"}), Payload(data=b"2")]
    encoded = await EncryptionCodec(cipher).encode(payloads)
    assert [payload.data for payload in encoded] == [b"1", b"ciphertext"]
