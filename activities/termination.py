"""Activities that clean up after a workflow was terminated or reset in Temporal."""

import asyncio
import logging
from datetime import timedelta

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.service import RPCError

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.registry import register_activity
from perdure.storage.memories import copy_root_execution_id, get_memory_prefix
from perdure.storage.workspace_log import open_workspace_log, read_change_sets
from perdure.temporal.descendants import (
    get_pending_children,
    terminate_descendants,
    terminate_workflow,
)
from perdure.temporal.histories import ignore_not_found
from perdure.wire.activity_spec import EmptyPayload
from perdure.wire.runs import WorkflowProgress
from perdure.wire.termination import (
    CHECK_GUARDED_WORKFLOW,
    DISCARD_CHILD,
    GUARD_WORKFLOW,
    RESTART_RUN,
    GuardCheckResult,
    RunRestart,
    WorkflowReference,
)
from perdure.wire.usage import Usage

logger = logging.getLogger(__name__)

_CHILD_TYPES = ("PerdureUnit", "PerdureSubgraph")
_OPEN_STATUSES = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
_HANDOVER_TIMEOUT_SECONDS = 5
_HANDOVER_INTERVAL_SECONDS = 0.1
_QUERY_TIMEOUT = timedelta(seconds=10)
_ACTIVITY_CANCELLATION_SECONDS = 3
"""The time in which a worker cancels the activities of a closed workflow."""


@register_activity(CHECK_GUARDED_WORKFLOW)
async def check_guarded_workflow(
    context: ActivityContext, _: EmptyPayload, target: WorkflowReference
) -> GuardCheckResult:
    """After continue-as-new, keep checking until the next execution has started its own guard."""
    client, workflow_id = activity.client(), target.workflow_id
    handle = client.get_workflow_handle(workflow_id)
    deadline = asyncio.get_running_loop().time() + _HANDOVER_TIMEOUT_SECONDS
    while (latest := await ignore_not_found(handle.describe())) and latest.status in _OPEN_STATUSES:
        child_types = (await get_pending_children(client, workflow_id, latest.run_id)).values()
        if GUARD_WORKFLOW in child_types or asyncio.get_running_loop().time() > deadline:
            return GuardCheckResult(is_closed=False)
        await asyncio.sleep(_HANDOVER_INTERVAL_SECONDS)
    await terminate_descendants(client, workflow_id, _CHILD_TYPES, f"{workflow_id} has closed")
    return GuardCheckResult(is_closed=True)


@register_activity(DISCARD_CHILD)
async def discard_child(
    context: ActivityContext, _: EmptyPayload, target: WorkflowReference
) -> Usage:
    client, reason = activity.client(), f"{target.workflow_id} was discarded by its parent"
    await terminate_workflow(client, target.workflow_id, reason)
    await terminate_descendants(client, target.workflow_id, _CHILD_TYPES, reason)
    return await _query_usage(target.workflow_id)


async def _query_usage(workflow_id: str) -> Usage:
    """Return the usage of a terminated workflow, which Temporal computes by replaying it."""
    handle = activity.client().get_workflow_handle(workflow_id)
    try:
        progress: WorkflowProgress = await handle.query(
            "progress", 0, result_type=WorkflowProgress, rpc_timeout=_QUERY_TIMEOUT
        )
    except (RPCError, WorkflowQueryFailedError) as error:
        logger.warning("Cannot query the usage of workflow %s: %s", workflow_id, error)
        return Usage()
    return progress.usage


@register_activity(RESTART_RUN)
async def restart_run(context: ActivityContext, _: EmptyPayload, __: EmptyPayload) -> RunRestart:
    client, run_config, blobs = activity.client(), context.metadata.run_config, context.store.blobs
    run_id, first_execution_id = run_config.run_id, run_config.first_execution_id
    workflow_types = (*_CHILD_TYPES, GUARD_WORKFLOW, "PerdureNotice")
    reason = f"{run_id} was reset"
    await terminate_descendants(client, run_id, workflow_types, reason, first_execution_id)
    await asyncio.sleep(_ACTIVITY_CANCELLATION_SECONDS)
    # The listing of children is eventually consistent, and is current by now.
    await terminate_descendants(client, run_id, workflow_types, reason)

    # Keep the attachments, and the files and memories that a fork has inherited.
    change_sets = await read_change_sets(context.store, run_id)
    seed_count = sum(not change_set.steps for change_set in change_sets[:1])
    workspace_pages = sorted(await blobs.list(open_workspace_log(context.store, run_id).prefix))
    await blobs.delete(workspace_pages[seed_count:])
    first = await client.get_workflow_handle(run_id, run_id=first_execution_id).describe()
    memory_pages = await blobs.list(get_memory_prefix(run_id))
    await blobs.delete([name for name, time in memory_pages.items() if time > first.start_time])
    # The run gets a new `first_execution_id`, but must keep its effect ledger, as a fork does.
    await copy_root_execution_id(context.store, run_id, first_execution_id, run_id)
    execution_id = activity.info().workflow_run_id
    assert execution_id
    return RunRestart(execution_id=execution_id)
