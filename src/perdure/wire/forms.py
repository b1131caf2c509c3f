"""The form of a human request. Schemas and values are JSON texts, so numbers keep their digits."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import JsonValue

from perdure.core.messages import LongText
from perdure.core.record import Record
from perdure.errors import Invalid
from perdure.wire.activity_spec import ActivitySpec
from perdure.wire.templates import TemplateScope, build_node_variables
lazy from perdure.expressions.values import serialize_json
lazy from perdure.graph.form_values import validate_form_value


class RequestForm(Record):
    json_schema: str | LongText
    value: str | LongText


class FormEdit(Record):
    """An answer's change to the value of a form."""

    value: str | LongText
    """The whole new value."""
    changes: str | LongText
    """One line for each field that differs from the previous value."""


class RecordedEdit(Record):
    """An edit of a request that is still open."""

    person: str | None
    changes: str | LongText
    voided_approvers: tuple[str, ...] = ()


class FormSettings(Record):
    json_schema: dict[str, JsonValue]


class PreparedForm(Record):
    form: RequestForm
    is_valid: bool


def build_initial_form(settings: FormSettings, variables: Mapping[str, Any]) -> PreparedForm:
    """Return a form with inline texts whose value is `data` in `variables`, or else `{}`."""
    schema = json.dumps(settings.json_schema, ensure_ascii=False)
    value = serialize_json(variables.get("data", {}))
    form = RequestForm(json_schema=schema, value=value)
    try:
        validate_form_value(schema, value)
    except Invalid:
        return PreparedForm(form=form, is_valid=False)
    return PreparedForm(form=form, is_valid=True)


PREPARE_FORM = ActivitySpec(
    "prepare_form",
    FormSettings,
    TemplateScope,
    PreparedForm,
    is_local=True,
    simulate=lambda settings, scope, _: build_initial_form(settings, build_node_variables(scope)),
)
