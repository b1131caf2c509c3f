"""Tells workers on other machines which activities this worker is still running.

It writes to the bucket from a separate thread, so it continues when Temporal heartbeats cannot:
while Temporal is down, or while the worker's event loop is blocked.
"""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

from perdure.errors import UnavailableError
from perdure.storage.blobs import BlobStore

logger = logging.getLogger(__name__)

_BLOB_PREFIX = "workers"
_CLOCK_BLOB_NAME = f"{_BLOB_PREFIX}/clock"
_HEARTBEAT_INTERVAL_SECONDS = 1
_POLL_INTERVAL_SECONDS = 0.25
_LIVENESS_TIMEOUT = timedelta(seconds=4)
_BILLED_LIVENESS_TIMEOUT = timedelta(seconds=30)
"""A silent worker may only be suspended, and repeating its billed call costs more than a delay."""
_RECORD_RETENTION = timedelta(hours=1)


@dataclass(frozen=True)
class _WorkerRecord:
    modified_at: datetime
    activity_keys: frozenset[str]


@dataclass(frozen=True)
class _PollResult:
    bucket_time: datetime
    records: list[_WorkerRecord]
    """Of the workers on other machines, up to an age of `_BILLED_LIVENESS_TIMEOUT`."""


class LivenessRegistry:
    """Publishes this worker's running attempts in one blob, and reads those of other workers."""

    def __init__(self, blobs: BlobStore, lock_path: Path) -> None:
        """`lock_path` is the existing file in which this machine's attempts hold their locks."""
        self._blobs = blobs
        self._local_prefix = f"{_BLOB_PREFIX}/{_compute_lock_id(lock_path)}-"
        self._blob_name = self._local_prefix + uuid4().hex
        self._local_attempts: set[str] = set()
        self._heartbeat_lock = threading.Lock()
        self._poll_lock = asyncio.Lock()
        self._last_polled_at = 0.0
        self._last_poll: _PollResult | None = None

    @contextmanager
    def register_attempt(self, activity_key: str) -> Iterator[None]:
        """Publish `activity_key` as running until the block exits."""
        self._local_attempts.add(activity_key)
        if self._heartbeat_lock.acquire(blocking=False):
            threading.Thread(
                target=lambda: asyncio.run(self._publish_heartbeats()), daemon=True
            ).start()
        try:
            yield
        finally:
            self._local_attempts.discard(activity_key)

    async def wait_for_remote_attempts(self, activity_key: str, *, is_billed: bool = False) -> None:
        """Return when no live worker on another machine is running `activity_key`.

        If `is_billed`, also wait until each busy worker has published again or has timed out: one
        that is suspended may have started the attempt after its last heartbeat.
        """
        poll = await self._poll_workers()
        started_at = poll.bucket_time
        timeout = _BILLED_LIVENESS_TIMEOUT if is_billed else _LIVENESS_TIMEOUT
        while any(
            activity_key in record.activity_keys or (is_billed and record.modified_at < started_at)
            for record in poll.records
            if poll.bucket_time - record.modified_at < timeout
        ):
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            poll = await self._poll_workers()

    async def _publish_heartbeats(self) -> None:
        while True:
            try:
                if activity_keys := " ".join(self._local_attempts):
                    await self._blobs.write(self._blob_name, activity_keys.encode())
                    await asyncio.sleep(_HEARTBEAT_INTERVAL_SECONDS)
                    continue
                await self._blobs.delete([self._blob_name])
            except UnavailableError:
                logger.warning("Cannot publish %s: the bucket is unavailable", self._blob_name)
                await asyncio.sleep(_HEARTBEAT_INTERVAL_SECONDS)
            except RuntimeError as error:  # the process is exiting and cannot start threads
                logger.debug("Cannot publish %s: %s", self._blob_name, error)
                await asyncio.sleep(_HEARTBEAT_INTERVAL_SECONDS)
            self._heartbeat_lock.release()
            if not (self._local_attempts and self._heartbeat_lock.acquire(blocking=False)):
                return

    async def _poll_workers(self) -> _PollResult:
        """All waiters share one poll. Ages use the bucket's clock, as machine clocks differ."""
        async with self._poll_lock:
            is_stale = time.monotonic() - self._last_polled_at >= _POLL_INTERVAL_SECONDS
            if self._last_poll is None or is_stale:
                self._last_poll = await self._read_records()
                self._last_polled_at = time.monotonic()
            return self._last_poll

    async def _read_records(self) -> _PollResult:
        await self._blobs.write(_CLOCK_BLOB_NAME, b"now")
        modification_times = await self._blobs.list(_BLOB_PREFIX)
        now, records = max(modification_times.values()), []
        for blob_name, modified_at in modification_times.items():
            is_remote = not blob_name.startswith((self._local_prefix, _CLOCK_BLOB_NAME))
            if now - modified_at > _RECORD_RETENTION:
                await self._blobs.delete([blob_name])
            elif is_remote and now - modified_at < _BILLED_LIVENESS_TIMEOUT:
                with suppress(FileNotFoundError):
                    activity_keys = (await self._blobs.read(blob_name)).decode().split()
                    records.append(_WorkerRecord(modified_at, frozenset(activity_keys)))
        return _PollResult(now, records)


def _compute_lock_id(lock_path: Path) -> str:
    """Workers that share a lock file detect each other's exit at once, and need no timeout."""
    status = lock_path.stat()
    identity = f"{socket.gethostname()} {status.st_dev} {status.st_ino} {status.st_ctime_ns}"
    return sha256(identity.encode()).hexdigest()[:16]
