"""Builds and signs the answer to an open request."""

import secrets
from collections.abc import Mapping, Sequence
from copy import replace
from typing import Any

from perdure.client.runs.attachments import Attachable, store_attachments
from perdure.client.runs.state import RunDescription
from perdure.client.session import ClientSession
from perdure.core.messages import LongText
from perdure.errors import Invalid, StepError
from perdure.storage.content_store import ContentStore
from perdure.wire.approvals import Answer, HumanRequest
lazy from perdure.expressions.values import format_value
lazy from perdure.graph.form_values import merge_form_data
lazy from perdure.storage.people import PersonRegistry, sign_answer


async def build_answer(
    session: ClientSession,
    description: RunDescription,
    *,
    text: str,
    choice: str | None,
    request_id: str | None,
    attachments: Sequence[Attachable],
    token: str | None,
    digest: str | None,
    data: Mapping[str, Any] | str | None = None,
    replace_data: bool = False,
    is_denied: bool = False,
) -> Answer:
    """Store the text and attachments, and return the signal's payload. See `Run.answer`.

    An unknown `request_id` is left for the workflow to reject, as the snapshot may be stale.
    """
    run_id, open_requests = description.execution.id, description.snapshot.requests
    if request_id is None:
        if not open_requests:
            raise Invalid(f"the run {run_id} has no open request")
        if len(open_requests) > 1:
            request_ids = ", ".join(request.id for request in open_requests)
            raise Invalid(
                f"{len(open_requests)} requests are open; name one with --request: {request_ids}"
            )
        request_id = open_requests[0].id
    request = next((request for request in open_requests if request.id == request_id), None)
    form_value = None
    if request and request.question.form and not is_denied:
        form_value = await _build_form_value(session.store, request, data, replace_data)
    elif data is not None:
        problem = "has no form; answer it without data" if request else "is not open"
        raise Invalid(f"the request {request_id} {problem}")
    answer = Answer(
        request=request_id,
        digest=digest or (request.digest if request else None),
        form_value=form_value,
        text=await session.store.put_text(text),
        choice=choice,
        attachments=await store_attachments(
            session.store, attachments, session.project.directory, request_id
        ),
        nonce=secrets.token_hex(8),
        is_denied=is_denied,
    )
    if not token:
        return answer
    person = await PersonRegistry(session.store.blobs).authenticate_token(token)
    return sign_answer(replace(answer, person=person.name), run_id, token)


async def _build_form_value(
    store: ContentStore,
    request: HumanRequest,
    data: Mapping[str, Any] | str | None,
    replace_data: bool,
) -> str | LongText:
    """The client merges `data`, so that the signature covers the whole value."""
    assert request.question.form
    form = request.question.form
    if data is None:
        return form.value
    schema, value = await store.get_text(form.json_schema), await store.get_text(form.value)
    try:
        value = merge_form_data(schema, value, format_value(data), is_complete=replace_data)
    except (Invalid, StepError) as error:
        raise Invalid(f"the form of '{request.node}' is invalid: {error}") from None
    return await store.put_text(value)
