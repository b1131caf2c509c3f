"""Appends events to a workflow's journal, and moves old events to the content store."""

from collections.abc import Callable
from typing import Any

from temporalio import workflow

from perdure.core.messages import Blob
from perdure.errors import StepError
from perdure.wire.activity_spec import ActivityMetadata, EmptyPayload
from perdure.wire.event_details import EventDetail
from perdure.wire.events import (
    STORE_JOURNAL,
    Journal,
    JournalEntry,
    JournalEvent,
    JournalPage,
    build_event,
    count_events,
)
from perdure.workflows.runtime.command_options import execute_activity

type JournalListener = Callable[[JournalEvent], None]


class JournalWriter:
    """Owns `WorkflowState.journal`. The main loop does not wake for a new event."""

    def __init__(
        self,
        entries: list[JournalEntry],
        build_activity_metadata: Callable[[str], ActivityMetadata],
    ) -> None:
        self._entries = entries
        self._build_activity_metadata = build_activity_metadata
        self._listeners: list[JournalListener] = []

    def add_listener(self, listener: JournalListener) -> None:
        """Call `listener` with each event that this workflow execution records from now on.

        It does not receive the events of child workflows, and must not issue commands.
        """
        self._listeners.append(listener)

    def append_event(
        self, detail: EventDetail, step_id: str = "", node_id: str = "", **fields: Any
    ) -> None:
        """Append an event with the current time. `fields` are optional `JournalEvent` fields."""
        event = build_event(detail, workflow.now(), step_id, node_id, **fields)
        self._entries.append(event)
        for listener in self._listeners:
            listener(event)

    def append_child_journal(self, journal: Journal) -> None:
        self._entries += journal.entries

    def build_journal(self, max_entries: int | None = None) -> Journal:
        """Return the first `max_entries` entries, or all of them."""
        return Journal(entries=tuple(self._entries[:max_entries]))

    def read_from_cursor(self, cursor: int) -> tuple[int, Journal]:
        """Return the entries from the one that contains event number `cursor`.

        Returns:
            The number of events that precede those entries, and the entries.
        """
        offset = start_index = 0
        for entry in self._entries:
            if offset + count_events(entry) > cursor:
                break
            offset += count_events(entry)
            start_index += 1
        return offset, Journal(entries=tuple(self._entries[start_index:]))

    async def store_entries(self, max_entries: int) -> None:
        """Replace the entries with one stored page if there are more than `max_entries`."""
        if len(self._entries) <= max_entries:
            return
        journal, metadata = self.build_journal(), self._build_activity_metadata("journal")
        try:
            blob = await execute_activity(
                STORE_JOURNAL, metadata, EmptyPayload(), journal, "Save the record"
            )
        except StepError as error:
            workflow.logger.warning("Cannot store the journal; it stays in memory: %s", error)
        else:
            self.replace_prefix(journal, blob)

    def replace_prefix(self, prefix: Journal, blob: Blob) -> None:
        """Replace the leading entries `prefix` with a page that refers to their stored copy."""
        page = JournalPage(content=blob, count=sum(map(count_events, prefix.entries)))
        self._entries[: len(prefix.entries)] = [page]
