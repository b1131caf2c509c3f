"""The template node's activity."""

from perdure.core.messages import Message
from perdure.graph.nodes.template import TemplateNode
from perdure.wire.activity_spec import ActivitySpec, ReplyReader
from perdure.wire.templates import TemplateScope, build_node_variables


def _simulate_template(config: TemplateNode, scope: TemplateScope, _: ReplyReader) -> Message:
    return Message(text=config.render_output(build_node_variables(scope)))


RENDER_TEMPLATE = ActivitySpec(
    "render_template",
    TemplateNode,
    TemplateScope,
    Message,
    is_local=True,
    simulate=_simulate_template,
)
