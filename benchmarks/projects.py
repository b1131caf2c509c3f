"""A temporary project with its own Perdure home, and the processes that run in it."""

import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import yaml

import perdure
from benchmarks.expected_results import require_result
from benchmarks.graphs import GraphElement
from benchmarks.model import MockModel
from benchmarks.scenarios import Scenario

PERDURE_COMMAND = (sys.executable, "-m", "perdure")
_PRESERVED_VARIABLES = ("PATH", "HOME", "LANG", "TMPDIR", "XDG_CACHE_HOME", "SSL_CERT_FILE")


def isolate_environment(model: MockModel) -> None:
    """Remove the user's API keys and cluster, proxy and tracing settings from `os.environ`."""
    preserved_variables = {
        name: os.environ[name] for name in _PRESERVED_VARIABLES if name in os.environ
    }
    os.environ.clear()
    os.environ.update(
        preserved_variables,
        OPENAI_BASE_URL=model.url,
        OPENAI_API_KEY="sk-bench-0123456789",
        TEMPORAL_CONFIG_FILE=os.devnull,
        LANGSMITH_TRACING="false",
        MEM0_TELEMETRY="False",
    )


class TemporaryProject:
    """A project directory, its generated graph files and its worker process."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.home = directory / ".perdure"
        self.checkpoint_directory = directory / "checkpoints"
        self.worker: psutil.Process | None = None
        self._graph_files: dict[Scenario, Path] = {}

    def write_graph(self, name: str, graph: GraphElement) -> Path:
        path = self.directory / f"{name}.yaml"
        path.write_text(yaml.safe_dump(graph, sort_keys=False))
        return path

    def get_graph_file(self, scenario: Scenario) -> Path:
        if scenario not in self._graph_files:
            self._graph_files[scenario] = self.write_graph(
                f"graph-{len(self._graph_files)}", scenario.build_graph()
            )
        return self._graph_files[scenario]

    async def run_command(self, arguments: Sequence[object], stdin: str = "") -> str:
        """Return the command's stdout. Raise `WrongResultError` on a nonzero exit code."""
        result = await asyncio.to_thread(
            subprocess.run,
            list(map(str, arguments)),
            cwd=self.directory,
            input=stdin,
            capture_output=True,
            text=True,
        )
        require_result(
            not result.returncode,
            f"exit code {result.returncode}: {(result.stderr or result.stdout)[-200:]}",
        )
        return result.stdout

    @asynccontextmanager
    async def start_worker(self, *command: str) -> AsyncIterator[perdure.Perdure]:
        """Run `perdure worker` or `serve` in a subprocess and yield a client once it is ready."""
        log_path = self.directory / "worker.log"
        with log_path.open("ab") as log_file:
            self.worker = psutil.Popen(
                [*PERDURE_COMMAND, *command], cwd=self.directory, stdout=log_file, stderr=log_file
            )
        async with perdure.connect(self.directory) as client:
            await client._session.get_connection()
            assert client._session.worker_pool
            while not client._session.worker_pool.list_worker_files():
                require_result(
                    self.worker.poll() is None, f"the worker exited: {log_path.read_text()[-200:]}"
                )
                await asyncio.sleep(0.05)
            yield client

    @asynccontextmanager
    async def sample_worker_memory(self) -> AsyncIterator[list[int]]:
        """Yield a list that receives the worker's resident set size, in bytes, every 50 ms."""
        samples: list[int] = []

        async def collect_samples() -> None:
            while self.worker:
                samples.append(self.worker.memory_info().rss)
                await asyncio.sleep(0.05)

        sampler = asyncio.create_task(collect_samples())
        try:
            yield samples
        finally:
            sampler.cancel()

    def kill_processes(self) -> None:
        """Kill this project's processes, including the detached server and its supervisor."""
        while processes := list(self._find_processes()):
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(processes, timeout=5)  # the server writes files until it exits

    def _find_processes(self) -> Iterator[psutil.Process]:
        for process in psutil.process_iter(["cwd", "cmdline"]):
            is_in_project = Path(process.info["cwd"] or "/").is_relative_to(self.directory)
            command_line = " ".join(process.info["cmdline"] or ())
            if is_in_project and ("-m perdure" in command_line or "start-dev" in command_line):
                yield process


@contextmanager
def create_temporary_project() -> Iterator[TemporaryProject]:
    with TemporaryDirectory(prefix="bench-") as directory:
        project = TemporaryProject(Path(directory).resolve())
        shutil.copytree(Path(__file__).parent / "functions", project.directory / "functions")
        try:
            yield project
        finally:
            project.kill_processes()


def get_directory_megabytes(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 1e6
