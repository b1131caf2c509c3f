"""Embedding requests follow the error classification and key rules of model calls."""

import pytest

from perdure.errors import StepError


@pytest.mark.parametrize(
    ("status", "error", "expected_text"),
    [
        (429, {"type": "insufficient_quota"}, "no credit"),
        (200, {"code": "project_spend_limit_exceeded"}, "no credit"),
        (404, {"code": "DeploymentNotFound"}, "has no model"),
        (429, {"message": "Please try again in 20m."}, "try again in 20m"),
    ],
)
async def test_permanent_error_is_not_retried(
    create_harness, embedding, services, status, error, expected_text
):
    services.scripted_responses = [(status, {"error": error})]
    with pytest.raises(StepError, match=expected_text):
        await create_harness("simple", embedding=embedding).write_entries(("question", "a cat"))
    assert len(services.requests) == 1


async def test_error_inside_http_200_is_retried(create_harness, embedding, services):
    services.scripted_responses = [(200, {"error": {"type": "overloaded_error"}})]
    await create_harness("simple", embedding=embedding).write_entries(("question", "a cat"))
    assert len(services.requests) == 2


@pytest.mark.parametrize(("is_configured", "expected_header"), [(True, "Bearer k"), (False, None)])
async def test_default_key_is_sent_only_to_the_configured_base_url(
    create_harness, embedding, services, is_configured, expected_header
):
    harness = create_harness("simple", embedding=embedding | {"api_key": None})
    harness.context.resources.environment = {"OPENAI_API_KEY": "k"}
    if is_configured:
        harness.context.resources.environment["OPENAI_BASE_URL"] = embedding["base_url"]
    await harness.write_entries(("question", "a cat"))
    assert services.requests[0][1] == expected_header
