"""A harness that calls the agent's activities directly, without a Temporal server."""

from copy import replace
from dataclasses import dataclass, field
from pathlib import Path

from perdure.activities.models.call import call_model
from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.resources import WorkerResources
from perdure.activities.tool_calls.discovery import list_tools
from perdure.core.messages import Message, MessageBundle
from perdure.graph.nodes.agent import Agent
from perdure.storage.home import Home
from perdure.wire.activity_spec import ActivityMetadata, EmptyPayload
from perdure.wire.nodes.agent import ModelCallInput
from perdure.wire.run_config import RunConfig
from support.model import FakeModel

NO_WAIT = {"min_wait_seconds": 0, "max_wait_seconds": 0}


@dataclass
class AgentHarness:
    project_directory: Path
    model: FakeModel
    provider: str = "openai"
    environment: dict = field(default_factory=dict)
    run_options: dict = field(default_factory=dict)
    model_clients: dict = field(default_factory=dict)

    def create_context(self):
        run_config = RunConfig(run_id="run", functions="functions", **self.run_options)
        resources = WorkerResources(
            Home.from_project(self.project_directory, "home"),
            self.project_directory,
            self.environment,
            model_clients=self.model_clients,
        )
        metadata = ActivityMetadata(run_config=run_config, node="A", step="A.1", key="model-1")
        return ActivityContext(resources, metadata)

    def build_agent(self, **config):
        defaults = {"provider": self.provider, "name": "tiny", "base_url": self.model.url}
        return Agent.model_validate({**defaults, "retry": NO_WAIT, **config})

    async def build_call_input(self, agent, *inputs):
        messages = [Message(text=text) if isinstance(text, str) else text for text in inputs]
        call_input = ModelCallInput(inputs=MessageBundle(recent=tuple(messages)))
        if agent.tooling or agent.skills.enabled:
            listing = await list_tools(self.create_context(), agent, EmptyPayload())
            return replace(call_input, tool_set=listing.tool_set)
        return call_input

    async def call_model(self, *inputs, context=None, **config):
        agent = self.build_agent(**config)
        call_input = await self.build_call_input(agent, *inputs)
        return await call_model(context or self.create_context(), agent, call_input)
