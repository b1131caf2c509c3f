"""Concurrency helpers whose scheduling order is deterministic, for use in workflows."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

type WorkItem = Callable[[], Awaitable[Iterable[WorkItem]]]
"""An async function that returns the work items that have become runnable."""
MAX_CONCURRENT_TASKS = 1000  # Equal to the limit on a workflow's pending children.


async def gather_or_cancel(*awaitables: Awaitable[Any]) -> list[Any]:
    """Like `gather`, but a failure cancels the others. `TaskGroup` is not deterministic."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def run_work_queue(initial_items: Iterable[WorkItem]) -> None:
    """Start work items in FIFO order, including those that they return, and wait for all.

    A task runs items until one suspends; a spare task then continues with the queue. This avoids
    a task per item when thousands complete immediately, as they do after continue-as-new. The
    first exception cancels the other items and is raised.
    """
    pending_items = deque(initial_items)
    tasks: dict[asyncio.Task[None], None] = {}
    completion: asyncio.Future[None] = asyncio.Future()
    has_spare_task = False

    def start_spare_task() -> None:
        nonlocal has_spare_task
        has_spare_task, task = True, asyncio.create_task(consume_queue())
        tasks[task] = None
        task.add_done_callback(on_task_done)

    async def consume_queue() -> None:
        nonlocal has_spare_task
        has_spare_task = False
        while pending_items and not completion.done():
            item = pending_items.popleft()
            if pending_items and not has_spare_task and len(tasks) < MAX_CONCURRENT_TASKS:
                start_spare_task()
            pending_items.extend(await item())

    def on_task_done(task: asyncio.Task[None]) -> None:
        del tasks[task]
        error = None if task.cancelled() else task.exception()
        if error and not completion.done():
            completion.set_exception(error)
        elif not (tasks or completion.done()):
            completion.set_result(None)

    start_spare_task()
    try:
        await completion
    finally:
        for task in tasks:
            task.cancel()
