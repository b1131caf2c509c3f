"""Replays histories with Perdure's workflow code, and collects the journal events it records.

A replay runs no activity, and only activities call a graph's functions, tools and scripts, so
verifying an archive executes none of its code.
"""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.worker import (
    ExecuteWorkflowInput,
    HandleSignalInput,
    Interceptor,
    Replayer,
    WorkflowInboundInterceptor,
)

from perdure.audit.archive import Altered
from perdure.temporal.histories import ExecutionHistory, get_event_kind
from perdure.wire.events import JournalEvent
from perdure.wire.state import WorkflowState
from perdure.worker.plugin import WORKFLOWS
from perdure.workflows.runtime.base import BaseWorkflow


@dataclass
class ReplayResult:
    events: list[JournalEvent] = field(default_factory=list)
    """The events that this execution recorded, without those of earlier executions or children."""
    state: WorkflowState | None = None
    """None if the history has no completed workflow task, or its workflow has no journal."""


class _EventCollector(Interceptor):
    """Collects the events of each replayed workflow in the last item of `replays`."""

    def __init__(self, replays: list[ReplayResult]) -> None:
        self._replays = replays

    def workflow_interceptor_class(self, input: object) -> type[WorkflowInboundInterceptor]:
        replays = self._replays

        class ListenerInterceptor(WorkflowInboundInterceptor):
            async def handle_signal(self, input: HandleSignalInput) -> None:
                # A signal handler can run before the workflow's run method.
                _ensure_journal_listener(replays[-1])
                await super().handle_signal(input)

            async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
                _ensure_journal_listener(replays[-1])
                return await super().execute_workflow(input)

        return ListenerInterceptor


def _ensure_journal_listener(replay: ReplayResult) -> None:
    instance = workflow.instance()
    if replay.state is None and isinstance(instance, BaseWorkflow):
        replay.state = instance.context.state
        instance.context.journal.add_listener(replay.events.append)


async def replay_histories(
    histories: Sequence[ExecutionHistory], converter: DataConverter
) -> list[ReplayResult]:
    """Replay `histories` in order, and return one result for each.

    Raises:
        Altered: The workflow code does not produce the commands that a history contains.
    """
    replays: list[ReplayResult] = []
    problems = []

    async def iterate_histories() -> AsyncIterator[WorkflowHistory]:
        for history in histories:
            replays.append(ReplayResult())
            events = history.history.events
            if any(get_event_kind(event) == "workflow_task_completed" for event in events):
                yield WorkflowHistory(history.execution.workflow_id, events)

    replayer = Replayer(
        workflows=WORKFLOWS,
        data_converter=converter,
        interceptors=[_EventCollector(replays)],
        runtime=Runtime(telemetry=TelemetryConfig(logging=None)),
        debug_mode=True,  # disables deadlock detection, which a slow machine would trigger
    )
    async with replayer.workflow_replay_iterator(iterate_histories()) as results:
        async for result in results:
            if failure := result.replay_failure:
                cause = " ".join(str(failure).split())[:300]
                problems.append(
                    f"a history of {result.history.workflow_id} does not replay: {cause}"
                )
    if problems:
        raise Altered("\n".join(problems))
    return replays
