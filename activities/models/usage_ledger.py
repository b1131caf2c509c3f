"""Counts an activity's requests, and reports the usage that its result does not contain."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from temporalio import activity
from temporalio.service import RPCError

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.deferred_tasks import retain_task
from perdure.errors import UnavailableError
from perdure.storage.activity_results import ActivityResultStore
from perdure.temporal.rpc import retry_transient_rpc
from perdure.wire.usage import Usage, UsageSignal

logger = logging.getLogger(__name__)

UNKNOWN_USAGE = Usage(calls=1, unpriced_calls=1)
_SIGNAL_TIMEOUT_SECONDS = 2
_current_ledger: ContextVar[UsageLedger] = ContextVar("usage_ledger")


@dataclass
class UsageLedger:
    """The unreported usage of one activity attempt, by model."""

    context: ActivityContext
    usage_by_model: dict[str, Usage] = field(default_factory=dict)

    def add_usage(self, model: str, usage: Usage) -> None:
        self.usage_by_model[model] = self.usage_by_model.get(model, Usage()) + usage

    def pop_usage(self, model: str) -> Usage:
        """Remove and return the usage of `model`. The activity's result must contain it."""
        return self.usage_by_model.pop(model, Usage())

    async def save_checkpoint(self, model: str) -> None:
        """Save the usage, including the request about to be sent, for a retry after a crash."""
        if not activity.in_activity():
            return
        signal = self._build_signal(model, self.usage_by_model.get(model, Usage()) + UNKNOWN_USAGE)
        name, scheduled_at = (
            _get_checkpoint_name(self.context.attempt),
            activity.info().scheduled_time,
        )
        try:
            await self._store.save_result(name, scheduled_at, signal.encode())
        except (OSError, UnavailableError) as error:
            logger.warning(
                "Step %s: cannot save the usage checkpoint: %s", signal.step, type(error).__name__
            )

    async def report_earlier_attempts(self) -> None:
        """Report the last checkpoint of each earlier attempt. The workflow ignores duplicates."""
        signals: dict[str, UsageSignal] = {}
        for attempt in range(1, self.context.attempt):
            name, scheduled_at = _get_checkpoint_name(attempt), activity.info().scheduled_time
            for checkpoint in await self._store.find_results(name, scheduled_at):
                try:
                    signal = UsageSignal.model_validate_json(checkpoint)
                except ValueError:
                    logger.warning("Ignoring the truncated usage checkpoint %s", name)
                else:
                    signals[signal.key] = signal
        await _send_signals(list(signals.values()))

    async def report_usage(self) -> None:
        await _send_signals([self._build_signal(*item) for item in self.usage_by_model.items()])

    @property
    def _store(self) -> ActivityResultStore:
        context = self.context
        return ActivityResultStore(context.resources.home, context.metadata.run_config.run_id)

    def _build_signal(self, model: str, usage: Usage) -> UsageSignal:
        metadata, model = self.context.metadata, self.context.secrets.redact(model)
        key = f"{_get_checkpoint_name(self.context.attempt)}-{model}"
        return UsageSignal(
            key=key, step=metadata.step, node=metadata.node, model=model, usage=usage
        )


@asynccontextmanager
async def track_usage(context: ActivityContext) -> AsyncIterator[UsageLedger]:
    """Open the ledger of the current activity, and signal its usage to the workflow on any exit."""
    ledger = UsageLedger(context)
    if activity.in_activity():
        await ledger.report_earlier_attempts()
    with _current_ledger.set(ledger):
        try:
            yield ledger
        finally:
            if activity.in_activity():
                await ledger.report_usage()


def get_usage_ledger(context: ActivityContext) -> UsageLedger:
    """Return the ledger that `track_usage` opened, or else one that is never reported."""
    return _current_ledger.get(None) or UsageLedger(context)


def _get_checkpoint_name(attempt: int) -> str:
    info = activity.info()
    return f"{info.workflow_run_id}-{info.activity_id}-usage-{attempt}"


async def _send_signals(signals: list[UsageSignal]) -> None:
    """Wait only briefly: if Temporal is down, the activity's result must still be saved."""
    if tasks := [asyncio.create_task(_send_signal(signal)) for signal in signals]:
        for task in tasks:
            retain_task(task)
        await asyncio.wait(tasks, timeout=_SIGNAL_TIMEOUT_SECONDS)


async def _send_signal(signal: UsageSignal) -> None:
    workflow_id = activity.info().workflow_id
    assert workflow_id
    handle = activity.client().get_workflow_handle(workflow_id)
    try:
        await retry_transient_rpc(lambda: handle.signal("usage", signal))
    except RPCError as error:
        logger.warning("Step %s: cannot report usage: %s", signal.step, error.status.name)
