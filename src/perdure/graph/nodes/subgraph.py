"""The `subgraph` node type."""

from copy import replace
from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema
from pydantic.json_schema import SkipJsonSchema

from perdure.graph.config.base import Config, NonBlankStr
from perdure.graph.registry import Access, FlowNode, SubgraphSource, register


class SubgraphFile(Config):
    forbidden_keys = {"vars": "move the variables to the top of either file"}

    path: NonBlankStr
    """Resolved against this file's directory, the project's `yaml_instance/`, then the project."""


@register("subgraph")
class Subgraph(FlowNode):
    """Runs another graph on this node's inputs."""

    executor_path = "perdure.workflows.nodes.subgraph:run_subgraph"
    resolves_secrets = False
    starts_child_workflow = True
    takes_scripted_reply = False
    shape = "subroutine"
    forbidden_keys = SubgraphFile.forbidden_keys

    type: Literal["config", "file"]
    config: Annotated[Any, WithJsonSchema({"$subgraph": True})] = Field(None, exclude=True)
    """The graph itself, or `{path: …}`."""
    plan_key: SkipJsonSchema[str] = ""
    """The graph's key in `Plan.subgraphs`. The loader sets it."""
    inner_access: SkipJsonSchema[dict[str, Literal["read", "write"]]] = {}

    def access(self) -> Access:
        return self.inner_access

    def get_subgraph_source(self) -> SubgraphSource:
        return SubgraphSource(self.config, is_file=self.type == "file")

    def bind_subgraph(self, key: str, access: Access) -> Subgraph:
        return replace(self, config=None, plan_key=key, inner_access=access)

    def get_subgraph_key(self) -> str:
        return self.plan_key
