"""The python node's activity."""

from typing import Annotated

from perdure.core.messages import LongText, Message
from perdure.core.record import Record, stored_as
from perdure.graph.nodes.python import Python
from perdure.wire.activity_spec import ActivitySpec, ReplyReader


class PythonScript(Record):
    source: Message | None = None
    execution_number: Annotated[int, stored_as("number")] = 1
    unit: str = ""


class PythonScriptResult(Record):
    output: Message
    script: str | None = None
    exit_code: int | None = None
    stderr: str | LongText = ""


def _simulate_script(
    config: Python, script: PythonScript, read_reply: ReplyReader
) -> PythonScriptResult:
    return PythonScriptResult(output=Message(role="assistant", text=read_reply().text))


RUN_SCRIPT = ActivitySpec(
    "python",
    Python,
    PythonScript,
    PythonScriptResult,
    writes_workspace=True,
    runs_generated_code=True,
    simulate=_simulate_script,
)
