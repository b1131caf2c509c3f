"""The executor of the template node."""

from perdure.core.messages import Message
from perdure.graph.nodes.template import TemplateNode
from perdure.wire.nodes.template import RENDER_TEMPLATE
from perdure.workflows.nodes.context import StepContext


async def run_template(
    step: StepContext, config: TemplateNode, inputs: list[Message]
) -> list[Message]:
    scope, summary = step.get_template_scope(), f"{step.id}: render template"
    return [await step.run_activity("render", RENDER_TEMPLATE, config, scope, summary=summary)]
