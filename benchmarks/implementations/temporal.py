"""A worker for a baseline on the environment's server, with Perdure's worker options."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any
from uuid import uuid4

from temporalio.client import Client
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from benchmarks.runner import BenchmarkEnvironment
from perdure.worker.plugin import WORKER_OPTIONS

EXECUTION_TIMEOUT = timedelta(minutes=5)


@asynccontextmanager
async def start_baseline_worker(
    environment: BenchmarkEnvironment, **options: Any
) -> AsyncIterator[Callable[..., Awaitable[str]]]:
    """Start a worker with `options` and yield a function that executes a workflow on it."""
    address = (
        await environment.client._session.get_temporal_client()
    ).service_client.config.target_host
    # Disable SDK logging, which would be interleaved with the result table.
    silent_runtime = Runtime(telemetry=TelemetryConfig(logging=None))
    client, task_queue = await Client.connect(address, runtime=silent_runtime), str(uuid4())
    # Without passthrough, the sandbox would reimport these modules for every workflow.
    restrictions = SandboxRestrictions.default.with_passthrough_modules("benchmarks")

    async def run_workflow(workflow: Any, *args: Any) -> str:
        return await client.execute_workflow(
            workflow,
            args=args,
            id=str(uuid4()),
            task_queue=task_queue,
            execution_timeout=EXECUTION_TIMEOUT,
        )

    runner = SandboxedWorkflowRunner(restrictions=restrictions)
    async with Worker(
        client, task_queue=task_queue, workflow_runner=runner, **WORKER_OPTIONS, **options
    ):
        yield run_workflow
