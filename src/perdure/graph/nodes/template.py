"""The `template` node type."""

from perdure.graph.config.templates import TemplateOutput
from perdure.graph.registry import FlowNode, register


@register("template")
class TemplateNode(TemplateOutput, FlowNode):
    """Emits a text, or a structure as JSON, that it builds from its inputs."""

    executor_path = "perdure.workflows.nodes.template:run_template"
    one_output = True
    resolves_secrets = False
    takes_scripted_reply = False

    def get_choices(self) -> tuple[str, ...]:
        return ()
