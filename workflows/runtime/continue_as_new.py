"""Decides when a workflow stops issuing commands in order to continue as new."""

from collections.abc import Iterator
from contextlib import contextmanager

from temporalio import workflow

from perdure.workflows.runtime.change_notifier import ChangeNotifier
from perdure.workflows.runtime.limits import WorkflowLimits


class ContinueAsNewPolicy:
    """Starts draining when the history is too long or too large, or has too many updates."""

    def __init__(self, limits: WorkflowLimits, changes: ChangeNotifier) -> None:
        self._limits = limits
        self._changes = changes
        self._is_draining = False
        self._slow_command_count = 0
        self._update_count = 0
        self._excluded_event_count = 0

    @property
    def is_draining(self) -> bool:
        """Whether the workflow only waits for its commands in flight before it continues as new."""
        return self._is_draining

    @property
    def is_near_update_limit(self) -> bool:
        return self._update_count >= 1.5 * self._limits.max_updates

    def count_update(self) -> None:
        self._update_count += 1
        self._is_draining |= self._update_count >= self._limits.max_updates
        self._changes.notify_change()

    def exclude_events(self, event_count: int) -> None:
        """Do not count `event_count` events that the next execution would record again."""
        self._excluded_event_count += event_count

    @contextmanager
    def track_slow_command(self) -> Iterator[None]:
        """Double the history limits for the duration of the block.

        Draining makes fast branches wait for slow commands, so it preferably starts when none is
        in flight.
        """
        self._slow_command_count += 1
        try:
            yield
        finally:
            self._slow_command_count -= 1

    def start_drain_if_due(self) -> bool:
        """Start draining if the history exceeds its limits, and return `is_draining`."""
        info = workflow.info()
        event_count = info.get_current_history_length() - self._excluded_event_count
        utilization = max(
            event_count / self._limits.max_history_events,
            info.get_current_history_size() / self._limits.max_history_bytes,
        )
        if not self._is_draining and utilization > (2 if self._slow_command_count else 1):
            self._is_draining = True
            self._changes.notify_change()
        return self._is_draining
