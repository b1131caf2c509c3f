"""Tools that prompt the user, sleep and read the clock.

The workflow does the waiting, not the activity, so a wait survives a worker restart.
"""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from perdure.core.tools import ToolOutput
from perdure.functions import tool
from perdure.graph.config.base import MAX_DURATION_SECONDS
from perdure.graph.registry import Context


def call_user(instruction: str, *, _context: Context) -> str:
    """Ask the user something, and wait for the answer."""
    return str(_context["human_prompt"].request(_context["node_id"], instruction).text)


def wait(seconds: Annotated[float, Field(ge=0, le=MAX_DURATION_SECONDS)]) -> ToolOutput:
    """Wait for a number of seconds."""
    return ToolOutput(text=f"Waited {seconds:g} seconds.", sleep_seconds=seconds)


@tool(read_only=True)
def get_current_time() -> str:
    """Tell the local date and time."""
    return datetime.now().strftime("%Y-%m-%d %H:%M:%S")
