"""The failure code of a model request that failed after its retries."""

import pytest

from perdure.activities.models.error_classification import classify_model_error
from perdure.activities.models.error_codes import parse_error


@pytest.mark.parametrize(
    ("status", "body", "expected_code"),
    [
        (500, {"message": "failure"}, "model_error"),
        (404, {"message": "no such model", "code": "model_not_found"}, "model_error"),
        (403, {"message": "the input was flagged by moderation"}, "model_error"),
        (401, {"message": "incorrect key"}, "credential_error"),
        (403, {"message": "permission denied"}, "credential_error"),
        (429, {"message": "quota", "code": "insufficient_quota"}, "credential_error"),
        (400, {"message": "too long", "code": "context_length_exceeded"}, "context_overflow"),
        (400, {"message": "too long", "type": "exceed_context_size_error"}, "context_overflow"),
        (400, {"message": "prompt is too long: 9 tokens > 8 maximum"}, "context_overflow"),
        (400, {"message": "The input token count (9) exceeds the maximum"}, "context_overflow"),
    ],
)
def test_classify_model_error(status, body, expected_code):
    assert classify_model_error(parse_error(body, status)) == expected_code
