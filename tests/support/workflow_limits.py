"""Lowers the limits of the workflows that run in the test process."""

from dataclasses import replace

from perdure.workflows.runtime import limits


def override_workflow_limits(monkeypatch, **changes):
    """Apply `changes` to the `WorkflowLimits` of each workflow execution that starts afterwards."""
    monkeypatch.setattr(limits, "WORKFLOW_LIMITS", replace(limits.WORKFLOW_LIMITS, **changes))
