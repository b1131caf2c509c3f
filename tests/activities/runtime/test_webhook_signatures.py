"""Standard Webhooks signatures for each form of secret."""

import base64
import hmac

import pytest

from perdure.activities.notifications import build_signature_headers
from perdure.errors import StepError


@pytest.mark.parametrize(
    ("secret", "key"),
    [
        ("hook-secret", b"hook-secret"),
        ("c2VjcmV0", b"c2VjcmV0"),
        ("clé secrète", "clé secrète".encode()),
        ("whsec_c2VjcmV0", b"secret"),
        ("whsec_/+8=\n", b"\xff\xef"),
        ("whsec_", b""),
    ],
)
def test_the_signature_is_the_hmac_of_id_timestamp_and_body(secret, key):
    headers = build_signature_headers(secret, "msg_1", b'{"a": 1}')
    signed_content = b'msg_1.%d.{"a": 1}' % int(headers["webhook-timestamp"])
    expected = base64.b64encode(hmac.digest(key, signed_content, "sha256")).decode()
    assert headers["webhook-id"] == "msg_1"
    assert headers["webhook-signature"] == f"v1,{expected}"


@pytest.mark.parametrize(
    ("secret", "expected"), [(None, "is not set"), ("", "is not set"), ("whsec_a", "not Base64")]
)
def test_an_unusable_secret_is_an_error(secret, expected):
    with pytest.raises(StepError, match=f"PERDURE_WEBHOOK_SECRET .*{expected}"):
        build_signature_headers(secret, "msg_1", b"{}")
