"""Fetches Temporal histories."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

from temporalio.api.history.v1 import History, HistoryEvent, WorkflowExecutionStartedEventAttributes
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

_MAX_PARALLEL_FETCHES = 16


async def fetch_histories(
    client: Client, executions: Iterable[ExecutionId]
) -> AsyncIterator[ExecutionHistory]:
    """Yield the histories of `executions` in order, omitting those that Temporal has deleted."""
    for batch in batched(list(executions), _MAX_PARALLEL_FETCHES, strict=False):
        fetches = (_fetch_history(client, execution) for execution in batch)
        for history in filter(None, await asyncio.gather(*fetches)):
            yield history


async def _fetch_history(client: Client, execution: ExecutionId) -> ExecutionHistory | None:
    handle = client.get_workflow_handle(execution.workflow_id, run_id=execution.run_id)
    history = await ignore_not_found(handle.fetch_history())
    return ExecutionHistory(execution, History(events=history.events)) if history else None


async def ignore_not_found[T](call: Awaitable[T]) -> T | None:
    """Await `call`, and return None if Temporal responds with NOT_FOUND."""
    try:
        return await call
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None


class ExecutionId(NamedTuple):
    """Identifies one history. A workflow starts a new one each time it continues as new."""

    workflow_id: str
    run_id: str


@dataclass(frozen=True)
class ExecutionHistory:
    """The history of one workflow execution."""

    execution: ExecutionId
    history: History

    @property
    def start_attributes(self) -> WorkflowExecutionStartedEventAttributes:
        return self.history.events[0].workflow_execution_started_event_attributes

    @property
    def predecessor(self) -> ExecutionId | None:
        return self._build_execution_id(self.start_attributes.continued_execution_run_id)

    @property
    def successor(self) -> ExecutionId | None:
        attributes = self.history.events[-1].workflow_execution_continued_as_new_event_attributes
        return self._build_execution_id(attributes.new_execution_run_id)

    def iterate_children(self) -> Iterator[ExecutionId]:
        """Yield each child's first execution, and its last if this history records its end."""
        for event in self.history.events:
            if (kind := get_event_kind(event)).startswith("child_workflow_execution_"):
                child = getattr(event, f"{kind}_event_attributes").workflow_execution
                yield ExecutionId(child.workflow_id, child.run_id)

    def _build_execution_id(self, run_id: str) -> ExecutionId | None:
        return ExecutionId(self.execution.workflow_id, run_id) if run_id else None


def get_event_kind(event: HistoryEvent) -> str:
    return (event.WhichOneof("attributes") or "").removesuffix("_event_attributes")


def find_referenced_executions(histories: Iterable[ExecutionHistory]) -> set[ExecutionId]:
    """Return the predecessors, successors and children that `histories` refer to."""
    histories = list(histories)
    executions = {history.execution for history in histories}
    predecessors = {history.predecessor for history in histories}
    # After a reset in Temporal, a history still names its abandoned successor; skip that one.
    successors = {
        history.successor
        for history in histories
        if history.successor in executions or history.execution not in predecessors
    }
    children = {child for history in histories for child in history.iterate_children()}
    return {execution for execution in predecessors | successors | children if execution}
