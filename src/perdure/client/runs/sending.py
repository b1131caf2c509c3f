"""Validates an external event and builds its signal."""

import secrets
from typing import Any

from perdure.client.session import ClientSession
from perdure.errors import Invalid
from perdure.graph.external_events import (
    MAX_IDENTIFIER_CHARACTERS,
    select_awaited_events,
    validate_event_data,
)
from perdure.graph.format import Plan
from perdure.wire.runs import RunSnapshot
from perdure.wire.waits import (
    EMPTY_EVENT_DATA,
    MAX_BUFFERED_EVENTS,
    EventSignal,
    format_buffer_full_error,
)
lazy from perdure.expressions.errors import ExpressionError
lazy from perdure.expressions.values import serialize_json


async def build_event_signal(
    session: ClientSession,
    plan: Plan,
    name: str,
    *,
    data: Any,
    data_json: str | bytes | None,
    key: str | None,
    event_id: str | None,
) -> EventSignal:
    """Validate the event, store its data, and return the signal's payload. See `Run.send`."""
    for field, value in {"name": name, "key": key, "id": event_id}.items():
        is_valid = isinstance(value, str) and 0 < len(value) <= MAX_IDENTIFIER_CHARACTERS
        if not is_valid and (value is not None or field == "name"):
            raise Invalid(
                f"an event's {field} must be a string of 1 to {MAX_IDENTIFIER_CHARACTERS} "
                "characters"
            )
    awaited_events = select_awaited_events(plan.list_awaited_events(), name, key)
    if data is not None and data_json is not None:
        raise Invalid("pass either `data` or `data_json`")
    try:
        if data_json is None:
            data_json = EMPTY_EVENT_DATA if data is None else serialize_json(data)
        text = (data_json.decode() if isinstance(data_json, bytes) else data_json).strip()
    except (ExpressionError, UnicodeDecodeError) as error:
        raise Invalid(f"the data of the event '{name}' is not JSON: {error}") from None
    validate_event_data(awaited_events, text)
    return EventSignal(
        name=name,
        data_json=await session.store.put_text(text),
        key=key,
        id=event_id,
        nonce=secrets.token_hex(8),
    )


def check_buffer_capacity(snapshot: RunSnapshot, signal: EventSignal) -> None:
    """Raise `Invalid` if `snapshot` shows that the run would reject `signal` for lack of space."""
    if snapshot.buffered_event_count >= MAX_BUFFERED_EVENTS and not any(
        wait.matches_event(signal) for wait in snapshot.waits
    ):
        raise Invalid(format_buffer_full_error(signal.name))
