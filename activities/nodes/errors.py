"""The activity that builds the error message of a failed step."""

from copy import replace

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.registry import register_activity
from perdure.core.messages import Message
from perdure.wire.activity_spec import EmptyPayload
from perdure.wire.nodes.errors import BUILD_ERROR_MESSAGE, ErrorMessageRequest, format_error_message


@register_activity(BUILD_ERROR_MESSAGE)
async def build_error_message(
    context: ActivityContext, _: EmptyPayload, request: ErrorMessageRequest
) -> Message:
    input_text = await context.store.get_text(request.input.text)
    input_data = await context.store.get_text(request.input.data or "")
    message = format_error_message(request, input_text, input_data)
    return replace(message, text=await context.store.put_text(str(message.text)))
