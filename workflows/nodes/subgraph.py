"""The executor of the subgraph node."""

from perdure.core.messages import Message
from perdure.graph.nodes.subgraph import Subgraph
from perdure.workflows.nodes.context import StepContext


async def run_subgraph(step: StepContext, config: Subgraph, inputs: list[Message]) -> list[Message]:
    task = inputs or [Message(source="SUBGRAPH")]
    return await step.run_subgraph("graph", config.plan_key, task) or [Message(role="assistant")]
