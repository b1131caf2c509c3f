"""Reads the pending activities of a run and of its nearest descendants."""

import logging
from collections.abc import AsyncIterator

from temporalio.api.enums.v1 import PendingActivityState, TaskQueueType
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.service import RPCError

from perdure.client.session import ClientSession
from perdure.graph.nodes.activity import RESERVED_ACTIVITY_PREFIX

logger = logging.getLogger(__name__)

_MAX_DESCRIBED_WORKFLOWS = 20


async def iterate_pending_activities(
    session: ClientSession, run_id: str
) -> AsyncIterator[PendingActivityInfo]:
    """Yield the pending activities of at most `_MAX_DESCRIBED_WORKFLOWS` workflows."""
    client = await session.get_temporal_client()
    workflow_ids = [run_id]
    for workflow_id in workflow_ids:  # breadth-first: the loop extends the list
        try:
            description = (await client.get_workflow_handle(workflow_id).describe()).raw_description
        except RPCError as error:
            logger.debug("run %s: cannot describe workflow %s: %s", run_id, workflow_id, error)
            continue
        child_ids = [child.workflow_id for child in description.pending_children]
        workflow_ids += child_ids[: _MAX_DESCRIBED_WORKFLOWS - len(workflow_ids)]
        for activity in description.pending_activities:
            yield activity


async def find_unpolled_activity(session: ClientSession, run_id: str) -> str | None:
    """Describe an `activity` node's activity whose task queue has no worker, or return None."""
    names_by_queue = {
        activity.activity_options.task_queue.name: activity.activity_type.name
        async for activity in iterate_pending_activities(session, run_id)
        if activity.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
        and not activity.activity_type.name.startswith(RESERVED_ACTIVITY_PREFIX)
    }
    for task_queue, name in names_by_queue.items():
        if not await session.has_poller(task_queue, TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY):
            return f"no worker polls the task queue '{task_queue}' for the activity '{name}'"
    return None
