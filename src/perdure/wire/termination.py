"""The payloads and activities that handle a workflow which was terminated or reset in Temporal."""

from perdure.core.record import Record
from perdure.wire.activity_spec import ActivityMetadata, ActivitySpec, EmptyPayload
from perdure.wire.usage import Usage

GUARD_WORKFLOW = "PerdureGuard"


class WorkflowReference(Record):
    workflow_id: str


class GuardInput(Record):
    metadata: ActivityMetadata
    report_to: str | None = None
    """The id of the guarded workflow's parent. None if the guarded workflow is the run."""


class GuardCheckResult(Record):
    is_closed: bool


class RunRestart(Record):
    execution_id: str
    """Temporal's run id of the execution that the reset created."""


CHECK_GUARDED_WORKFLOW = ActivitySpec(
    "check_guarded_workflow", EmptyPayload, WorkflowReference, GuardCheckResult
)
"""Terminates the workflow's descendants if it has closed without a successor."""
DISCARD_CHILD = ActivitySpec("discard_child", EmptyPayload, WorkflowReference, Usage)
"""Terminates a child workflow and its descendants, and returns their usage."""
RESTART_RUN = ActivitySpec("restart_run", EmptyPayload, EmptyPayload, RunRestart)
"""Removes the child workflows, files and memories that the run had before a reset."""
