"""Tasks that outlive the activity that started them.

A local activity is much cheaper than a regular one, but blocks its workflow. So read-only calls
start in a local activity, and a regular activity takes over each that does not succeed quickly.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import Any

from cachetools import TTLCache

from perdure.activities.runtime.context import ActivityContext
from perdure.core.record import Record

DEFER_AFTER_SECONDS = 0.1

_background_tasks: set[asyncio.Future[Any]] = set()
# If another worker gets the regular activity, it repeats the call there and this entry expires.
_deferred_tasks: TTLCache[tuple[str, str, bytes], asyncio.Future[Any]] = TTLCache(10_000, 60)


def retain_task(task: asyncio.Future[Any]) -> None:
    """Keep a reference to `task` until it is done; the event loop holds only a weak one."""
    _background_tasks.add(task)
    task.add_done_callback(_background_tasks.discard)


async def run_or_defer[R](
    deferred_result: R,
    context: ActivityContext,
    requests: Sequence[Record],
    awaitables: Sequence[Awaitable[R]],
) -> list[R]:
    """Start `awaitables`, and defer those that do not succeed within `DEFER_AFTER_SECONDS`.

    Args:
        deferred_result: Returned in place of the result of a deferred task.
        context: The local activity's context.
        requests: For each awaitable, the request with which `claim_deferred_task` finds it.
        awaitables: The calls to run concurrently.

    Returns:
        One result for each request, in order.
    """
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    for task in tasks:
        retain_task(task)
    await asyncio.wait(tasks, timeout=DEFER_AFTER_SECONDS)
    results = []
    for request, task in zip(requests, tasks, strict=True):
        if task.done() and not task.exception():
            results.append(task.result())
        else:
            _deferred_tasks[_build_task_key(context, request)] = task
            results.append(deferred_result)
    return results


def claim_deferred_task(context: ActivityContext, request: Record) -> asyncio.Future[Any] | None:
    """Remove and return the task that `run_or_defer` deferred for `request` on this worker."""
    return _deferred_tasks.pop(_build_task_key(context, request), None) if _deferred_tasks else None


def _build_task_key(context: ActivityContext, request: Record) -> tuple[str, str, bytes]:
    return context.metadata.run_config.first_execution_id, context.metadata.step, request.encode()
