"""The activity that builds the error message of a failed step."""

import json
from contextlib import suppress

from perdure.core.messages import Message
from perdure.core.record import Record
from perdure.expressions.errors import ExpressionError
from perdure.expressions.values import parse_message_data, serialize_json
from perdure.wire.activity_spec import ActivitySpec, EmptyPayload, ReplyReader
from perdure.wire.failures import StepFailure


class ErrorMessageRequest(Record):
    failure: StepFailure
    input: Message = Message()
    """The newest input of the failed step or unit, or the output for which an edge failed."""


def format_error_message(request: ErrorMessageRequest, input_text: str, input_data: str) -> Message:
    """Return the message whose text is the JSON `{code, message, step, input}`.

    Args:
        request: The failure, and the input whose attachments the message keeps.
        input_text: The text of `request.input`.
        input_data: Its `data`, or "". If that or the text is an object or array, it is embedded.
    """
    failure = request.failure
    fields = {"code": failure.code.error_code, "message": failure.cause, "step": failure.step}
    input_json = json.dumps(input_text, ensure_ascii=False)
    if isinstance(data := parse_message_data(input_data or input_text), dict | list):
        with suppress(ExpressionError):  # an oversized value is passed as text
            input_json = serialize_json(data)
    return Message(
        role="assistant",
        text=f'{json.dumps(fields, ensure_ascii=False).removesuffix("}")}, "input": {input_json}}}',
        attachments=request.input.attachments,
        error_code=failure.code.error_code,
    )


def _simulate_error_message(
    _: EmptyPayload, request: ErrorMessageRequest, read_reply: ReplyReader
) -> Message:
    return format_error_message(request, str(request.input.text), str(request.input.data or ""))


BUILD_ERROR_MESSAGE = ActivitySpec(
    "build_error_message",
    EmptyPayload,
    ErrorMessageRequest,
    Message,
    is_local=True,
    simulate=_simulate_error_message,
)
