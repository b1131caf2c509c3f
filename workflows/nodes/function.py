"""The executor of the function node."""

from perdure.core.messages import Message
from perdure.graph.config.tooling import CODE_TOOLS
from perdure.graph.nodes.function import FunctionNode
from perdure.wire.activity_spec import ACTIVITY_TIMEOUT_SECONDS
from perdure.wire.nodes.function import CALL_CODE_FUNCTION, CALL_FUNCTION
from perdure.workflows.nodes.context import StepContext
from perdure.workflows.nodes.effects import run_effect


async def run_function(
    step: StepContext, config: FunctionNode, inputs: list[Message]
) -> list[Message]:
    runs_code = config.name in CODE_TOOLS and not config.tooling
    return await run_effect(
        step,
        config,
        CALL_CODE_FUNCTION if runs_code else CALL_FUNCTION,
        summary=f"function {config.name}",
        timeout_seconds=ACTIVITY_TIMEOUT_SECONDS + (config.timeout or 0),
    )
