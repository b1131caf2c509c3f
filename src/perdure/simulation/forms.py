"""Applies a scripted reply to the form of a simulated request."""

import json

from perdure.errors import Invalid
from perdure.graph.form_values import merge_form_data, validate_form_value
from perdure.simulation.placeholders import build_schema_placeholder
from perdure.simulation.script import ScriptedReply
from perdure.wire.forms import RequestForm


def apply_reply_to_form(
    node_id: str, form: RequestForm, reply: ScriptedReply, *, must_be_valid: bool
) -> str:
    """Return the value of `form` with the `data` of `reply`. Raises `Invalid` as a run would."""
    schema, value = str(form.json_schema), str(form.value)
    try:
        if reply.data is not None:
            value = merge_form_data(schema, value, json.dumps(reply.data))
        if must_be_valid:
            validate_form_value(schema, value)
    except Invalid as error:
        raise Invalid(
            f"the form of '{node_id}' is invalid: {error}; correct it with 'data' in the reply"
        ) from None
    return value


def build_placeholder_value(node_id: str, form: RequestForm) -> str:
    """Return the value of `form` if it is valid, or else a placeholder in its schema's shape."""
    schema, value = str(form.json_schema), str(form.value)
    try:
        validate_form_value(schema, value)
    except Invalid:
        return build_schema_placeholder(node_id, json.loads(schema)).get_content()
    return value
