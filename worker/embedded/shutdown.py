"""Stops all background processes of a home."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from perdure.errors import UnavailableError
from perdure.storage.home import Home
from perdure.system.locks import is_locked, is_locked_exclusively
from perdure.worker.embedded.supervisor import ServerFiles
from perdure.worker.embedded.wakeup import stop_sleepers

_CLIENT_EXIT_TIMEOUT_SECONDS = 15
_POLL_INTERVAL_SECONDS = 0.05


async def stop_home_processes(home: Home) -> None:
    """Stop the workers after their running activities, then the sleepers and the server.

    Raises:
        UnavailableError: Another command is using the home, and would restart its processes.
    """
    server_files = ServerFiles(home.path / "temporal")
    pool_directories = list(home.path.glob("workers/*/"))
    await asyncio.gather(*(_stop_pool(home, directory) for directory in pool_directories))
    await _wait_for_clients(home, server_files.clients_lock)
    # Without clients, the supervisor stops the server and exits.
    await _wait_until(lambda: not is_locked_exclusively(server_files.supervisor_lock))
    if is_locked_exclusively(server_files.database_lock):  # Its supervisor was killed.
        with suppress(ProcessLookupError):
            os.kill(int(server_files.database_lock.read_bytes()), signal.SIGKILL)
        await _wait_until(lambda: not is_locked_exclusively(server_files.database_lock))


async def _stop_pool(home: Home, directory: Path) -> None:
    await _stop_workers(directory, "foreground")  # `serve` is also a client.
    await _wait_for_clients(home, directory / "commands.lock")
    stop_sleepers(directory)
    while is_locked_exclusively(directory / "background.lock"):  # The worker may be starting.
        await _stop_workers(directory, "background")
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    stop_sleepers(directory)


async def _stop_workers(directory: Path, kind: str) -> None:
    for file in filter(is_locked_exclusively, directory.glob(f"{kind}-*.worker")):
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(file.name.split("-")[1]))
            process.terminate()
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                stop_sleepers(directory)  # Its sleeper would start a worker during a long drain.
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)


async def _wait_for_clients(home: Home, lock_path: Path) -> None:
    try:
        async with asyncio.timeout(_CLIENT_EXIT_TIMEOUT_SECONDS):
            await _wait_until(lambda: not is_locked(lock_path))
    except TimeoutError:
        raise UnavailableError(
            f"another command or program is using {home.path}; end it, then repeat `perdure stop`"
        ) from None


async def _wait_until(predicate: Callable[[], bool]) -> None:
    while not predicate():
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
