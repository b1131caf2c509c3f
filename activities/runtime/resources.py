"""State that all activities of one worker share."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import cast

lazy import httpx2

from perdure.activities.runtime.http_client import create_shared_http_client
from perdure.activities.runtime.liveness import LivenessRegistry
from perdure.core.schedule_ids import get_schedule_environment_key, parse_schedule_name
from perdure.storage.dotenv import read_dotenv
from perdure.storage.home import Home
lazy from perdure.activities.models.providers.base import ModelClient, ModelEndpoint

logger = logging.getLogger(__name__)


@dataclass
class WorkerResources:
    """The storage, environments, model clients and auxiliary workers of one worker."""

    home: Home
    project: Path
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    forwarded_environments: dict[str, Mapping[str, str]] = field(default_factory=dict)
    """By run id: the environment of the command that last started, answered or resumed the run."""
    auxiliary_workers: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    """By task queue: the workers that activities have started. `close` stops them."""
    model_clients: dict[ModelEndpoint, asyncio.Future[ModelClient]] = field(default_factory=dict)
    _http_client: asyncio.Future[httpx2.AsyncClient] | None = field(default=None, init=False)
    _caches: dict[Callable[[], object], object] = field(default_factory=dict, init=False)

    @property
    def activity_lock_path(self) -> Path:
        return self.home.path / "activities.lock"

    @cached_property
    def liveness_registry(self) -> LivenessRegistry | None:
        """None without a bucket: workers on one machine coordinate through file locks."""
        if not self.home.has_bucket:
            return None
        return LivenessRegistry(self.home.store.blobs, self.activity_lock_path)

    def get_cache[CacheT](self, factory: Callable[[], CacheT]) -> CacheT:
        """Return the cache that `factory` creates, which is called once per worker."""
        if factory not in self._caches:
            self._caches[factory] = factory()
        return cast(CacheT, self._caches[factory])

    async def get_http_client(self) -> httpx2.AsyncClient:
        """Return the client that the `http` nodes share, which is created on first use."""
        if self._http_client is None:
            self._http_client = asyncio.ensure_future(create_shared_http_client())
        return await asyncio.shield(self._http_client)

    def load_run_environment(self, run_id: str) -> dict[str, str]:
        """Return `.env`, overridden by the forwarded variables of the run, or else the worker's."""
        forwarded = self.forwarded_environments
        schedule_key = get_schedule_environment_key(parse_schedule_name(run_id))
        default = forwarded.get(schedule_key, self.environment)
        return {**read_dotenv(self.project), **forwarded.get(run_id, default)}

    async def close(self) -> None:
        """Stop the auxiliary workers and close the model and HTTP clients."""
        workers, clients = [*self.auxiliary_workers.values()], [*self.model_clients.values()]
        self.auxiliary_workers.clear()
        self.model_clients.clear()
        for worker in workers:
            worker.cancel()
        results = await asyncio.gather(
            *workers,
            *map(_close_client, clients),
            self._close_http_client(),
            return_exceptions=True,
        )
        for result in results:
            if isinstance(result, Exception):  # its message may quote a credential
                logger.info("Closing a worker resource raised %s", type(result).__name__)

    async def _close_http_client(self) -> None:
        client, self._http_client = self._http_client, None
        if client:
            await (await client).aclose()


async def _close_client(client: Awaitable[ModelClient]) -> None:
    await (await client).close()
