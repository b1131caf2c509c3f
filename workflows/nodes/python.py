"""The executor of the python node."""

from perdure.core.messages import Message
from perdure.graph.nodes.python import Python
from perdure.wire.event_details import ScriptExecutedDetail
from perdure.wire.nodes.python import RUN_SCRIPT, PythonScript
from perdure.workflows.nodes.context import StepContext

# The activity enforces the node's `timeout_seconds`. This covers sandbox and package setup.
_SETUP_TIMEOUT_SECONDS = 1800


async def run_code(step: StepContext, config: Python, inputs: list[Message]) -> list[Message]:
    script = PythonScript(
        source=inputs[-1] if inputs else None,
        execution_number=step.execution_number,
        unit=step.unit,
    )
    async with step.hold_named_lock("python"):
        result = await step.run_activity(
            "python",
            RUN_SCRIPT,
            config,
            script,
            summary=f"{step.node.id}: run code",
            timeout_seconds=config.timeout_seconds + _SETUP_TIMEOUT_SECONDS,
        )
    detail = ScriptExecutedDetail(
        script=result.script, exit_code=result.exit_code, stderr=result.stderr
    )
    step.record_event("python", detail)
    return [result.output]
