"""Schedules the next wakeup when a worker process exits, and exits if its home is deleted."""

import asyncio
import logging
import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from math import inf
from typing import BinaryIO

import psutil
from temporalio.service import RPCError

from perdure.activities.runtime.resources import WorkerResources
from perdure.system.directories import create_directory
from perdure.system.locks import is_deleted, lock_file
from perdure.worker.connection import TemporalConnection
from perdure.worker.embedded.pending_timers import DUE_NOW, PendingWork, find_pending_work
from perdure.worker.embedded.wakeup import (
    WAKE_LEAD_SECONDS,
    Environments,
    fetch_environments,
    replace_sleeper,
    stop_sleepers,
)
from perdure.worker.embedded.worker_pool import WorkerPool

_HOME_POLL_INTERVAL_SECONDS = 0.25
_MIN_SLEEP_SECONDS = 5  # Lets a restarted `serve` register before a background worker starts.
_SHUTDOWN_SCAN_TIMEOUT_SECONDS = 5
_logger = logging.getLogger(__name__)


class WorkerLifecycle:
    """Transfers the pending timers of an exiting worker, and their environments, to a sleeper."""

    def __init__(self, resources: WorkerResources, connection: TemporalConnection) -> None:
        self.pool = WorkerPool(resources.home, resources.project)
        self._resources = resources
        self._connection = connection

    async def find_pending_work(self, timeout_seconds: float | None = None) -> PendingWork:
        """Inspect the project's task queue. If that fails, assume that work is due now."""
        try:
            async with asyncio.timeout(timeout_seconds):
                return await find_pending_work(self._connection.client, self.pool.task_queue)
        except (RPCError, TimeoutError) as error:  # The server may be restarting.
            _logger.warning("Cannot inspect the task queue %s: %r", self.pool.task_queue, error)
            return PendingWork(DUE_NOW, set(self._resources.forwarded_environments))

    async def start_standby_sleeper(self) -> None:
        """Start a sleeper that replaces this worker if it exits without `schedule_wakeup`."""
        async with lock_file(self.pool.directory / "wakeup.lock"):
            environments = await self._collect_environments()
            replace_sleeper(self.pool, time.time(), self._resources.environment, environments)

    async def schedule_wakeup(self, work: PendingWork | None = None) -> None:
        """Leave one sleeper for `work`, or none if nothing is due. By default, find `work` now."""
        if len(self.pool.list_worker_files()) > 1:  # The remaining worker may be killed.
            await self.start_standby_sleeper()
            return
        work = work or await self.find_pending_work(_SHUTDOWN_SCAN_TIMEOUT_SECONDS)
        async with lock_file(self.pool.directory / "wakeup.lock"):
            if work.due_at == inf:
                stop_sleepers(self.pool.directory)
                return
            environments = await self._collect_environments()
            replace_sleeper(
                self.pool,
                max(work.due_at - WAKE_LEAD_SECONDS, time.time() + _MIN_SLEEP_SECONDS),
                self._resources.environment,
                {key: environments[key] for key in work.environment_keys & environments.keys()},
            )

    async def _collect_environments(self) -> Environments:
        # Another worker of the project may have left environments since this one started.
        environments = await fetch_environments(self.pool.directory)
        return environments | self._resources.forwarded_environments


@asynccontextmanager
async def exit_on_home_deletion(pool: WorkerPool) -> AsyncIterator[None]:
    """Kill this process's descendants and exit if the home is deleted inside the context.

    There is no graceful shutdown, because no result could be stored.
    """
    lock_path = pool.directory / "wakeup.lock"

    async def monitor_home(file: BinaryIO) -> None:
        while not is_deleted(file):
            await asyncio.sleep(_HOME_POLL_INTERVAL_SECONDS)
        print(f"The home {pool.home.path} was deleted; exiting.", file=sys.stderr, flush=True)
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
        os._exit(1)

    create_directory(pool.directory)
    with lock_path.open("ab") as file:
        monitor_task = asyncio.create_task(monitor_home(file))
        try:
            yield
        finally:
            monitor_task.cancel()
