"""A project directory, the `perdure` subprocesses that run in it, and polling helpers."""

import asyncio
import inspect
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from perdure.cli.output import EXIT_CODES

TIMEOUT_SECONDS = 90


class Project:
    def __init__(self, directory: Path):
        self.directory = directory
        self._spawned_processes = []

    def write_file(self, content, name="graph.yaml"):
        """Write `content` to `name`, as YAML unless it is a string. Return `name`."""
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)
        path.write_text(text, encoding="utf-8")
        return name

    def spawn_command(self, *arguments, env=None, **options):
        """Start `perdure` with `arguments`. A None value in `env` unsets the variable."""
        environment = {
            name: value
            for name, value in {**os.environ, **(env or {})}.items()
            if value is not None
        }
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [sys.executable, "-m", "perdure", *map(str, arguments)],
            cwd=self.directory,
            env=environment,
            encoding="utf-8",
            **{**pipes, **options},
        )
        self._spawned_processes.append(process)
        return process

    def run_command(self, *arguments, env=None):
        process = self.spawn_command(*arguments, env=env)
        stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def run_json_command(self, *arguments, env=None):
        completed = self.run_command(*arguments, "--json", env=env)
        result = json.loads(completed.stdout)
        assert completed.returncode == EXIT_CODES[result.get("status", "valid")], completed
        return result

    def list_processes(self, substring=""):
        """List this project's processes whose command line contains `substring`."""
        matches, excluded_pids = [], {os.getpid()}
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_in_project = Path(process.cwd()).is_relative_to(self.directory)
                command_line = " ".join(process.cmdline())
                is_perdure_process = "perdure" in command_line or "start-dev" in command_line
                if (
                    is_in_project
                    and is_perdure_process
                    and substring in command_line
                    and process.pid not in excluded_pids
                ):
                    matches.append(process)
        return matches

    def kill_processes(self, substring=""):
        """Send SIGKILL to the processes that match `substring`, and wait until they exit."""
        processes = self.list_processes(substring)
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        wait_until_sync(lambda: not {*processes} & {*self.list_processes(substring)})
        return processes

    def close(self):
        for process in self._spawned_processes:
            process.kill()
            process.wait()
        while self.kill_processes():
            pass


def wait_until_sync(predicate, timeout_seconds=TIMEOUT_SECONDS):
    """Poll `predicate` and return its first true value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := predicate()):
        assert time.monotonic() < deadline, (
            f"{predicate} returned no true value within {timeout_seconds=}"
        )
        time.sleep(0.02)
    return value


async def wait_until(predicate, timeout_seconds=TIMEOUT_SECONDS):
    """Like `wait_until_sync`, without blocking the event loop. `predicate` may be async."""
    async with asyncio.timeout(timeout_seconds):
        while True:
            value = predicate()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.02)
