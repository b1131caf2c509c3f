"""The limits that keep a workflow within those of the Temporal server and SDK."""

from dataclasses import dataclass

COMMAND_WEIGHT = 4
"""The weight of an activity or a child workflow. A local activity or a control node weighs 1."""


@dataclass(frozen=True)
class WorkflowLimits:
    """These values determine the order of commands, so they are part of the stored format."""

    max_history_events: int = 1_500
    """A history of this length takes about a second to replay."""
    max_history_bytes: int = 12 * 2**20
    max_updates: int = 1000
    """Temporal allows 2,000 updates in one history."""
    max_weight_per_task: int = 256
    """64 commands with three 16 KiB payloads stay under the 4 MB that a workflow task may send."""
    max_items_per_task: int = 4000
    """Units or messages that a workflow task processes, well within the SDK's 2 s timeout."""
    max_commands_in_flight: int = 500
    """Temporal allows 2,000 pending activities."""
    max_open_children: int = 1000
    """Temporal allows 2,000 pending child workflows."""


WORKFLOW_LIMITS = WorkflowLimits()
"""Each workflow execution reads this once, when it is created, and passes it to its components."""
