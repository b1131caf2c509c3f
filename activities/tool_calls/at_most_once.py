"""Runs an agent's `at_most_once` tool call through the effect ledger."""

from collections.abc import Awaitable, Callable
from copy import replace

from perdure.activities.effects import UnknownOutcomeError, execute_effect
from perdure.activities.runtime.context import ActivityContext
from perdure.core.messages import Message
from perdure.core.tools import ToolOutput
from perdure.errors import StepError
from perdure.wire.failures import CodedStepError, FailureCode
from perdure.wire.nodes.agent import ToolCallResult, ToolInvocation


async def call_at_most_once(
    context: ActivityContext,
    call: ToolInvocation,
    execute: Callable[[ActivityContext], Awaitable[ToolOutput]],
) -> ToolCallResult:
    """Await `execute(context)`, unless the ledger has the result or a person must decide.

    Raises:
        StepError: `execute` raised it. After `resume`, the call's outcome counts as unknown.
    """
    is_resumed = context.metadata.resume_count > 0
    if call.effect is None:  # An older release scheduled the activity, and wrote no claim.
        if context.attempt > 1 or is_resumed:
            return ToolCallResult(is_in_doubt=True)
        return ToolCallResult(output=await execute(context))
    output: ToolOutput | None = None
    step_error: StepError | None = None

    async def send(_payload: str, key: str) -> Message:
        nonlocal output, step_error
        try:
            output = await execute(replace(context, effect_key=key))
        except StepError as error:
            step_error = error
            raise UnknownOutcomeError(str(error), FailureCode.FUNCTION_ERROR) from None
        await check_tool_output(context, output)
        if output.question is not None:
            raise StepError("the tool asked a person a question")
        return Message(role="tool", text=output.text, attachments=output.attachments)

    # A resumed activity never sends, as its failed attempt may have been an older release's.
    attempt = replace(call.effect, needs_approval=is_resumed)
    result = await execute_effect(context, attempt, send)
    if step_error:
        raise step_error
    if result.state == "needs_approval":
        return ToolCallResult(is_in_doubt=True)
    if output is None and result.outcome and (recorded := result.outcome.output):
        await context.write_attachments(recorded.attachments)
        output = ToolOutput(text=recorded.text, attachments=recorded.attachments)
    return ToolCallResult(output=output or ToolOutput(), effect=result)


async def check_tool_output(context: ActivityContext, output: ToolOutput) -> None:
    """Convert an error in `output` to the exception that `execute_effect` expects.

    Raises:
        UnknownOutcomeError: The call timed out or lost its connection.
        CodedStepError: The call failed in another way.
    """
    if output.is_error:
        cause = await context.store.get_text(output.text)
        if output.is_outcome_unknown:
            raise UnknownOutcomeError(cause, FailureCode.TIMEOUT)
        raise CodedStepError(cause, FailureCode.FUNCTION_ERROR)
