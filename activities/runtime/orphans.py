"""Tasks whose activity attempt has timed out in Temporal.

Such a task keeps running, and a retry collects its saved result. It no longer receives
cancellation through heartbeats, so it is cancelled when its workflow execution closes.
"""

import asyncio
import logging
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowHandle
from temporalio.service import RPCError

from perdure.activities.runtime.deferred_tasks import retain_task

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 2

_tasks_by_execution: dict[str, set[asyncio.Future[Any]]] = {}


def track_orphaned_task(task: asyncio.Future[Any]) -> None:
    """Keep `task` running until it is done or the current activity's workflow execution closes."""
    info = activity.info()
    assert info.workflow_id and info.workflow_run_id
    if (execution_id := info.workflow_run_id) not in _tasks_by_execution:
        _tasks_by_execution[execution_id] = set()
        handle = activity.client().get_workflow_handle(info.workflow_id, run_id=execution_id)
        retain_task(asyncio.create_task(_cancel_tasks_on_close(handle, execution_id)))
    _tasks_by_execution[execution_id].add(task)
    retain_task(task)


async def _cancel_tasks_on_close(workflow: WorkflowHandle[Any, Any], execution_id: str) -> None:
    """One poll serves all tasks of an execution, because an overloaded worker may have hundreds."""
    tasks = _tasks_by_execution[execution_id]
    try:
        while not all(task.done() for task in tasks):
            try:
                if (await workflow.describe()).close_time:
                    for task in tasks:
                        task.cancel()
                    return
            except RPCError as error:  # Temporal may still be down
                logger.info("Cannot describe workflow %s: %s", workflow.id, error.status.name)
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    finally:
        del _tasks_by_execution[execution_id]
