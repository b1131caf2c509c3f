"""Terminates trees of child workflows, which Temporal itself abandons when their parent closes."""

import asyncio
import json
from collections.abc import Container
from itertools import batched

from temporalio.client import Client

from perdure.temporal.histories import ignore_not_found
from perdure.wire.termination import GUARD_WORKFLOW

_MAX_PARALLEL_TERMINATIONS = 32


async def terminate_descendants(
    client: Client,
    workflow_id: str,
    workflow_types: Container[str],
    reason: str,
    execution_id: str | None = None,
) -> None:
    """Terminate the open descendants of a closed workflow.

    Args:
        client: The client of the workflow's namespace.
        workflow_id: The closed workflow.
        workflow_types: The types of the descendants to terminate.
        reason: Recorded in the history of each terminated workflow.
        execution_id: The execution that has closed, by default the latest.
    """
    children = await _find_open_children(client, workflow_id, execution_id)
    child_ids = [child_id for child_id, name in children.items() if name in workflow_types]

    async def terminate_tree(child_id: str) -> None:
        await terminate_workflow(client, child_id, reason)
        await terminate_descendants(client, child_id, workflow_types, reason)

    for batch in batched(child_ids, _MAX_PARALLEL_TERMINATIONS, strict=False):
        await asyncio.gather(*map(terminate_tree, batch))


async def terminate_workflow(client: Client, workflow_id: str, reason: str) -> None:
    """Terminate `workflow_id` if it is open, after its guard, which would report that."""
    children = await get_pending_children(client, workflow_id)
    guard_ids = [child_id for child_id, name in children.items() if name == GUARD_WORKFLOW]
    for target_id in (*guard_ids, workflow_id):
        await ignore_not_found(client.get_workflow_handle(target_id).terminate(reason=reason))


async def get_pending_children(
    client: Client, workflow_id: str, execution_id: str | None = None
) -> dict[str, str]:
    """Return the workflow type of each child that one execution waits for, by workflow id."""
    handle = client.get_workflow_handle(workflow_id, run_id=execution_id)
    description = await ignore_not_found(handle.describe())
    children = description.raw_description.pending_children if description else ()
    return {child.workflow_id: child.workflow_type_name for child in children}


async def _find_open_children(
    client: Client, workflow_id: str, execution_id: str | None
) -> dict[str, str]:
    """The listing has the children of earlier executions, but may lack the most recent ones."""
    parent_id = json.dumps(workflow_id, ensure_ascii=False)
    query = f"ParentWorkflowId={parent_id} AND ExecutionStatus='Running'"
    listed = {child.id: child.workflow_type async for child in client.list_workflows(query)}
    return listed | await get_pending_children(client, workflow_id, execution_id)
