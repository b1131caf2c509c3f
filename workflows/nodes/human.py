"""The executor of the human node."""

from copy import replace

from perdure.core.messages import Message
from perdure.graph.config.approval import ApprovalPolicy
from perdure.graph.nodes.human import Human
from perdure.wire.activity_spec import EmptyPayload
from perdure.wire.approvals import COMPOSE_REPLY, Question, RequestResolution
from perdure.wire.forms import PREPARE_FORM, FormSettings
from perdure.workflows.nodes.context import StepContext


async def run_human(step: StepContext, config: Human, inputs: list[Message]) -> list[Message]:
    approval = ApprovalPolicy(
        **{name: getattr(config, name) for name in ApprovalPolicy.model_fields}
    )
    question = Question(description=config.description or "", inputs=step.inputs, approval=approval)
    if config.form is not None:
        question = await _add_form(step, question, FormSettings(json_schema=config.form))
    resolution = await step.request_answer("ask", question)
    return [replace(await _compose_output(step, resolution), data=resolution.form_value)]


async def _add_form(step: StepContext, question: Question, settings: FormSettings) -> Question:
    prepared = await step.run_activity(
        "form", PREPARE_FORM, settings, step.get_template_scope(), summary=f"{step.id} form"
    )
    approval = question.approval
    if not prepared.is_valid and approval.on_timeout not in approval.choices[1:]:
        approval = replace(approval, on_timeout=None)  # It would accept an invalid value.
    return replace(question, approval=approval, form=prepared.form)


async def _compose_output(step: StepContext, resolution: RequestResolution) -> Message:
    if resolution.choice is None and not resolution.answers[0].attachments:
        return resolution.compose_message()  # It needs no I/O, and therefore no activity.
    return await step.run_activity(
        "reply", COMPOSE_REPLY, EmptyPayload(), resolution, summary=f"{step.id} reply"
    )
