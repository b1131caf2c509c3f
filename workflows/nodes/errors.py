"""Converts a step's failure to the message that crosses its error edges."""

from collections.abc import Sequence
from copy import replace

from perdure.core.messages import Message
from perdure.wire.activity_spec import EmptyPayload
from perdure.wire.failures import StepFailure
from perdure.wire.nodes.errors import BUILD_ERROR_MESSAGE, ErrorMessageRequest
from perdure.workflows.nodes.context import StepContext


async def build_error_output(
    step: StepContext, failure: StepFailure, inputs: Sequence[Message], key: str = "error"
) -> Message:
    """Return the error message for `failure`. Its `input` is the newest trigger in `inputs`."""
    passive_sources = step.get_template_scope().passive_sources
    triggers = [message for message in inputs if message.source not in passive_sources]
    request = ErrorMessageRequest(failure=failure, input=(triggers or inputs or [Message()])[-1])
    message = await step.run_activity(
        key, BUILD_ERROR_MESSAGE, EmptyPayload(), request, summary="build the error message"
    )
    return replace(message, source=step.node.id)
