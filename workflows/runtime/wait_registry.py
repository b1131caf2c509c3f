"""Tracks what the steps of one workflow wait for: answers, resumes, activities, events, timers."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from perdure.wire.approvals import HumanRequest, RequestResolution
from perdure.wire.failures import StepFailure
from perdure.wire.state import WorkflowState
from perdure.wire.waits import OpenWait, WaitResolution
from perdure.workflows.runtime.change_notifier import ChangeNotifier

type _Waiters[K, V] = dict[K, tuple[V, asyncio.Future[None]]]


class WaitRegistry:
    """Owns `WorkflowState.resolutions`, `wait_resolutions` and `resume_count`.

    The waiters are not stored: after continue-as-new, each step restarts and registers again.
    """

    def __init__(self, state: WorkflowState, changes: ChangeNotifier) -> None:
        self._state = state
        self._changes = changes
        self._request_waiters: _Waiters[str, HumanRequest] = {}
        self._resume_waiters: _Waiters[tuple[str, str], StepFailure] = {}
        self._open_waits: _Waiters[str, OpenWait] = {}
        self._operation_counts = Counter[str]()
        self._is_loop_sleeping = False

    @property
    def resume_count(self) -> int:
        return self._state.resume_count

    @property
    def is_active(self) -> bool:
        """Whether any step or loop will proceed without an answer or a resume."""
        return bool(self._operation_counts) or self._is_loop_sleeping

    def has_operation(self, step_id: str) -> bool:
        return step_id in self._operation_counts

    def has_request(self, step_id: str) -> bool:
        return any(request.step == step_id for request, _ in self._request_waiters.values())

    def list_requests(self) -> list[HumanRequest]:
        return [request for request, future in self._request_waiters.values() if not future.done()]

    def list_waits(self) -> list[OpenWait]:
        return [wait for wait, future in self._open_waits.values() if not future.done()]

    def list_failures(self) -> list[StepFailure]:
        return [failure for failure, future in self._resume_waiters.values() if not future.done()]

    def set_loop_sleeping(self, is_sleeping: bool) -> None:
        """Record whether an idle loop waits for its timer's deadline.

        Only the main loop calls this, before it publishes the status, so there is no notification.
        """
        self._is_loop_sleeping = is_sleeping

    @contextmanager
    def track_operation(self, step_id: str) -> Iterator[None]:
        """Count an activity or a sleep of `step_id` for the duration of the block."""
        self._operation_counts[step_id] += 1
        self._changes.notify_change()
        try:
            yield
        finally:
            self._operation_counts[step_id] -= 1
            if not self._operation_counts[step_id]:
                del self._operation_counts[step_id]
            self._changes.notify_change()

    async def wait_for_resolution(self, request: HumanRequest) -> RequestResolution:
        """Wait until `request` is resolved, then remove and return its resolution."""
        if request.id not in self._state.resolutions:
            await self._wait(self._request_waiters, request.id, request)
        return self._state.resolutions.pop(request.id)

    def resolve_request(self, resolution: RequestResolution) -> None:
        # It is stored because the step may not have restarted yet after continue-as-new.
        self._state.resolutions[resolution.request] = resolution
        if waiter := self._request_waiters.get(resolution.request):
            _wake_waiter(waiter[1])
        self._changes.notify_change()

    async def wait_for_event_or_timer(self, wait: OpenWait) -> WaitResolution:
        """Wait until the root workflow resolves `wait`, then remove and return its resolution."""
        if wait.id not in self._state.wait_resolutions:
            await self._wait(self._open_waits, wait.id, wait)
        return self._state.wait_resolutions.pop(wait.id)

    def resolve_wait(self, resolution: WaitResolution) -> None:
        self._state.wait_resolutions[resolution.wait_id] = resolution
        if waiter := self._open_waits.get(resolution.wait_id):
            _wake_waiter(waiter[1])
        self._changes.notify_change()

    async def wait_for_resume(self, key: str, failure: StepFailure) -> None:
        """List `failure` until the run is resumed. `key` is unique within the failed step."""
        await self._wait(self._resume_waiters, (failure.step, key), failure)

    def resume_steps(self) -> None:
        self._state.resume_count += 1
        for _, future in self._resume_waiters.values():
            _wake_waiter(future)
        self._changes.notify_change()

    async def _wait[K, V](self, waiters: _Waiters[K, V], key: K, value: V) -> None:
        future = asyncio.Future[None]()
        waiters[key] = (value, future)
        self._changes.notify_change()
        try:
            await future
        finally:
            del waiters[key]
            self._changes.notify_change()


def _wake_waiter(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
