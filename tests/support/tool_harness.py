"""A harness that calls tool and script activities directly, without a Temporal server."""

import json
import os
import textwrap

from perdure.activities.nodes.python import run_script
from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.resources import WorkerResources
from perdure.activities.tool_calls.function_tools import call_function
from perdure.core.messages import Message
from perdure.functions.catalog import load_catalog
from perdure.graph.nodes.python import Python
from perdure.storage.home import Home
from perdure.wire.activity_spec import ActivityMetadata
from perdure.wire.nodes.python import PythonScript
from perdure.wire.run_config import RunConfig


class ToolHarness:
    """A project with one run, created in a subdirectory of `parent_directory`."""

    def __init__(self, parent_directory):
        self.project_directory = parent_directory.resolve() / "project"
        self.project_directory.mkdir()
        self.environment = {"PATH": os.environ["PATH"]}
        self.run_config = RunConfig(
            run_id="run", project=str(self.project_directory), functions="functions"
        )
        self.home = Home.from_project(self.project_directory, ".perdure")
        self.workspace_directory = self.create_context().workspace_directory

    def create_context(self, node="node", key="call"):
        metadata = ActivityMetadata(
            run_config=self.run_config, node=node, step=f"{node}.1", key=key
        )
        resources = WorkerResources(self.home, self.project_directory, self.environment)
        return ActivityContext(resources, metadata)

    def write_file(self, name, text):
        path = self.project_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def load_catalog(self):
        functions_directory = self.project_directory / "functions"
        return load_catalog(functions_directory, self.environment, self.project_directory)

    async def call_tool(self, tool_name, /, **arguments):
        """Assert that the call succeeds, and return its output text."""
        output = await call_function(self.create_context(), tool_name, arguments)
        text = await self.home.store.get_text(output.text)
        assert not output.is_error, text
        return text

    async def call_json_tool(self, tool_name, /, **arguments):
        return json.loads(await self.call_tool(tool_name, **arguments))

    async def call_failing_tool(self, tool_name, /, **arguments):
        """Assert that the call fails, and return its error text."""
        output = await call_function(self.create_context(), tool_name, arguments)
        assert output.is_error, output
        return await self.home.store.get_text(output.text)

    async def run_python(self, code, execution_number=1, **config):
        script = PythonScript(source=Message(text=code), execution_number=execution_number)
        result = await run_script(self.create_context(), Python(**config), script)
        return await self.home.store.get_text(result.output.text)
