"""The public API for third-party node, condition, processor and splitter types.

Declare the module that registers the types under the entry point group `perdure.types`.
"""

from perdure.core.messages import Message
from perdure.graph.registry import (
    WORKSPACE,
    Condition,
    Context,
    ControlNode,
    Processor,
    Rewrite,
    Splitter,
    Tally,
    Verdict,
    WorkNode,
    register,
)

__all__ = [
    "WORKSPACE",
    "Condition",
    "Context",
    "ControlNode",
    "Message",
    "Processor",
    "Rewrite",
    "Splitter",
    "Tally",
    "Verdict",
    "WorkNode",
    "register",
]
