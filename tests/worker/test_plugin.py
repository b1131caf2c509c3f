"""`PerdurePlugin` in a user's own Temporal worker."""

import uuid

from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import perdure
from support.graphs import agent, chain


@workflow.defn
class DoublingWorkflow:
    @workflow.run
    async def run(self, numbers: list[int]) -> list[int]:
        return numbers * 2


async def test_the_plugin_executes_runs_beside_user_workflows(
    isolated_project, shared_server, monkeypatch
):
    task_queue = uuid.uuid4().hex
    monkeypatch.setenv("TEMPORAL_ADDRESS", shared_server[1])
    monkeypatch.setenv("PERDURE_TASK_QUEUE", task_queue)
    temporal = await Client.connect(shared_server[1], plugins=[perdure.PerdurePlugin()])
    worker_options = {
        "workflows": [DoublingWorkflow],
        "workflow_runner": UnsandboxedWorkflowRunner(),
    }
    async with (
        Worker(temporal, task_queue=task_queue, **worker_options),
        perdure.connect() as client,
    ):
        run = await client.start(isolated_project.write_file(chain(agent("A"))), "t")
        assert (await run.result()).output == "A(t)"
        assert await temporal.execute_workflow(
            DoublingWorkflow.run, [1], id=task_queue, task_queue=task_queue
        ) == [
            1,
            1,
        ]
