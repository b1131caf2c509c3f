"""Timing of one feature through the CLI, the Python API and the HTTP API."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx2

from benchmarks.expected_results import require_result
from benchmarks.implementations.perdure_api import get_output
from benchmarks.projects import PERDURE_COMMAND
from benchmarks.report import Measurement
from benchmarks.runner import BenchmarkConfig, BenchmarkEnvironment
from perdure.client.admin.operator_token import load_operator_token

type InterfaceCall = Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class FeatureCase:
    """One feature at one input size, with the equivalent call for each interface."""

    feature: str
    size_label: str
    expected_texts: Sequence[str]
    """Substrings that the result of every interface must contain."""
    arguments: Sequence[object]
    """The arguments of the `perdure` command."""
    python_call: InterfaceCall | None = None
    http_call: InterfaceCall | None = None
    request_count: int = 0
    """The expected number of model requests."""


@dataclass(frozen=True)
class InterfaceClients:
    """The CLI, Python and HTTP clients of one `perdure serve` process."""

    environment: BenchmarkEnvironment
    http: httpx2.AsyncClient

    async def time_case(self, case: FeatureCase) -> dict[str, Measurement]:
        """Return the seconds per interface. Python and HTTP are warmed up; the CLI is not."""
        command = partial(self.environment.project.run_command, [*PERDURE_COMMAND, *case.arguments])
        calls = {"CLI": command, "Python": case.python_call, "HTTP": case.http_call}
        trials = {
            name: partial(self._time_call, case, call) for name, call in calls.items() if call
        }
        persistent_trials = [trial for name, trial in trials.items() if name != "CLI"]
        await self.environment.config.measure_medians(persistent_trials, repeat=1)
        return dict(
            zip(
                trials,
                await self.environment.config.measure_medians(list(trials.values())),
                strict=True,
            )
        )

    async def _time_call(self, case: FeatureCase, call: InterfaceCall) -> float:
        model = self.environment.config.model
        model.pop_request_stats()
        start_time = time.perf_counter()
        result = await call()
        seconds = time.perf_counter() - start_time
        text, request_count = str(result), model.pop_request_stats().request_count
        require_result(
            request_count == case.request_count,
            f"expected {case.request_count} model requests, got {request_count}",
        )
        for expected_text in case.expected_texts:
            require_result(expected_text in text, f"{expected_text} is missing from {text[:80]!r}")
        return seconds

    def create_get_call(self, path: str, **query: str | int) -> InterfaceCall:
        async def send_request() -> str:
            return (await self.http.get(path, params=query)).raise_for_status().text

        return send_request

    async def wait_for_output(self, response: httpx2.Response) -> str:
        """Poll the run that `response` describes until it stops, and return its output."""
        state = response.raise_for_status().json()
        while state["status"] == "running":
            await asyncio.sleep(0.05)
            state = (await self.http.get(f"runs/{state['run_id']}")).raise_for_status().json()
        return state["output"]

    def create_run_case(
        self,
        feature: str,
        size_label: str,
        graph_file: Path,
        task_text: str,
        expected_output: str,
        request_count: int,
    ) -> FeatureCase:
        """Create a case that runs `graph_file` to completion."""

        async def python_call() -> str:
            return get_output(
                await (await self.environment.client.start(graph_file, task_text)).result()
            )

        async def http_call() -> str:
            form = {"graph": (None, graph_file.name), "task": (None, task_text)}
            return await self.wait_for_output(await self.http.post("runs", files=form))

        arguments = ["run", graph_file, "--task", task_text]
        return FeatureCase(
            feature, size_label, [expected_output], arguments, python_call, http_call, request_count
        )


@asynccontextmanager
async def open_interface_clients(config: BenchmarkConfig) -> AsyncIterator[InterfaceClients]:
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    async with config.open_environment("serve", "--port", str(port)) as environment:
        token = await load_operator_token(environment.project.directory)
        headers = {"Authorization": f"Bearer {token.text}"}
        base_url = f"http://127.0.0.1:{port}/api"
        async with httpx2.AsyncClient(base_url=base_url, headers=headers, timeout=600) as http:
            yield InterfaceClients(environment, http)
