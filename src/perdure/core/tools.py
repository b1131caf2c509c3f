"""Tool definitions and results, common to function tools and MCP tools."""

from typing import Annotated

from pydantic import JsonValue

from perdure.core.messages import Attachment, LongText
from perdure.core.record import Record, stored_as


class ToolSpec(Record):
    """The definition of a tool that an agent can call."""

    name: str
    description: str = ""
    parameters: dict[str, JsonValue] = {}
    """JSON Schema."""
    read_only: bool = False
    at_most_once: bool = False


class ToolOutput(Record):
    """The result of one tool call."""

    text: str | LongText = ""
    attachments: tuple[Attachment, ...] = ()
    is_error: bool = False
    question: str | None = None
    """A question for a person. The agent then calls the tool again with all answers so far."""
    sleep_seconds: Annotated[float | None, stored_as("sleep")] = None
    """The duration of a durable timer that the agent awaits before it uses `text`."""
    is_outcome_unknown: bool = False
    """With `is_error`: the call timed out or lost its connection, and may have taken effect."""
