"""Starts, queries and stops a project's sleeper, the process in `sleeper.py`.

A sleeper holds an exclusive lock on a `*.sleeper` file in the worker pool's directory. The file
contains a `SleeperInfo`. The environments travel only through a pipe and over loopback.
"""

import asyncio
import json
import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from perdure.system.locks import acquire_lock_sync, is_locked_exclusively
from perdure.worker.embedded.worker_pool import WorkerPool

type Environments = dict[str, Mapping[str, str]]

WAKE_LEAD_SECONDS = 15
"""How long before a timer is due the server and the worker start."""
_READ_TIMEOUT_SECONDS = 10
_logger = logging.getLogger(__name__)


class SleeperInfo(NamedTuple):
    """The content of a `*.sleeper` file."""

    pid: int
    port: int
    token: str
    wake_at: float


def list_sleepers(pool_directory: Path) -> dict[Path, SleeperInfo]:
    """Return the running sleepers by file. There are two only while one is being replaced."""
    sleepers = {}
    for file in pool_directory.glob("*.sleeper"):
        with suppress(FileNotFoundError, ValueError):  # It has just exited, or is starting.
            if is_locked_exclusively(file):
                sleepers[file] = SleeperInfo(*json.loads(file.read_bytes()))
    return sleepers


def stop_sleepers(pool_directory: Path, retained_file: Path | None = None) -> None:
    """Terminate each sleeper and delete its file, except that of `retained_file`."""
    for file, sleeper in list_sleepers(pool_directory).items():
        if file != retained_file:
            with suppress(ProcessLookupError):
                os.kill(sleeper.pid, signal.SIGTERM)
    for file in set(pool_directory.glob("*.sleeper")) - {retained_file}:
        file.unlink(missing_ok=True)


async def fetch_environments(pool_directory: Path) -> Environments:
    """Return the forwarded environments that the project's sleeper holds, if there is one."""
    environments: Environments = {}
    for sleeper in list_sleepers(pool_directory).values():
        try:
            async with asyncio.timeout(_READ_TIMEOUT_SECONDS):
                reader, writer = await asyncio.open_connection("127.0.0.1", sleeper.port)
                writer.write(sleeper.token.encode())
                environments |= json.loads(zlib.decompress(await reader.read()))
                writer.close()
        except (OSError, zlib.error) as error:
            _logger.warning("Cannot read the environments of sleeper %d: %r", sleeper.pid, error)
    return environments


def replace_sleeper(
    pool: WorkerPool, wake_at: float, environment: Mapping[str, str], environments: Environments
) -> None:
    """Start a sleeper, then stop the previous one.

    Args:
        pool: The pool whose worker the sleeper starts.
        wake_at: The Unix timestamp at which it does so.
        environment: The environment of that worker.
        environments: The forwarded environments that the worker receives.
    """
    token = secrets.token_hex(16)
    file = pool.directory / f"{secrets.token_hex(4)}.sleeper"
    with (
        acquire_lock_sync(file) as lock,
        socket.create_server(("127.0.0.1", 0)) as listener,
        pool.log_path.open("ab") as log,
    ):
        process = subprocess.Popen(
            [
                *(sys.executable, "-I", "-S", str(Path(__file__).with_name("sleeper.py"))),
                *(str(file), str(listener.fileno()), str(wake_at)),
                *(sys.executable, "-P", "-m", "perdure", "service", "start"),
            ],
            cwd=pool.project,
            env={**environment, "PERDURE_HOME": str(pool.home.path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=log,
            start_new_session=True,
            pass_fds=[lock.fileno(), listener.fileno()],
        )
        threading.Thread(target=process.wait, daemon=True).start()
        assert process.stdin
        with process.stdin as pipe:
            pipe.write(token.encode() + b"\n" + zlib.compress(json.dumps(environments).encode()))
        info = SleeperInfo(process.pid, listener.getsockname()[1], token, wake_at)
        lock.write(json.dumps(info).encode())
    stop_sleepers(pool.directory, retained_file=file)
