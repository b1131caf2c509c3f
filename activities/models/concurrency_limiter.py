"""Limits concurrent requests to a model that returns HTTP 429."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from perdure.activities.models.error_classification import get_retry_after_seconds
from perdure.activities.models.providers.base import ModelEndpoint, ModelError

_MIN_BACKOFF_SECONDS = 0.1
MAX_RETRY_AFTER_SECONDS = 300


class ConcurrencyLimiter:
    """AIMD: each 429 halves the concurrency limit, and each `limit` successes add one to it."""

    def __init__(self) -> None:
        self.success_count = 0
        self._limit = math.inf
        self._in_flight_count = 0
        self._not_before = 0.0
        self._waiters: deque[asyncio.Future[None]] = deque()

    @asynccontextmanager
    async def acquire_slot(self) -> AsyncIterator[None]:
        """Hold one slot during a request. The outcome of the block adjusts the limit."""
        admission = asyncio.get_running_loop().create_future()
        self._waiters.append(admission)
        self._wake_waiters()
        try:
            await admission
            while (delay_seconds := self._not_before - time.monotonic()) > 0:
                await asyncio.sleep(delay_seconds)
            yield
            self.success_count += 1
            self._limit += 1 / self._limit
        except ModelError as error:
            if error.status == 429 and get_retry_after_seconds(error) <= MAX_RETRY_AFTER_SECONDS:
                self._limit = max(1, min(self._limit, self._in_flight_count) / 2)
                self._not_before = time.monotonic() + max(
                    _MIN_BACKOFF_SECONDS, get_retry_after_seconds(error)
                )
            raise
        finally:
            self._in_flight_count -= not admission.cancelled()
            self._wake_waiters()

    def _wake_waiters(self) -> None:
        while self._waiters and self._in_flight_count + 1 <= self._limit:
            if not (waiter := self._waiters.popleft()).cancelled():
                self._in_flight_count += 1
                waiter.set_result(None)


_limiters: WeakValueDictionary[tuple[ModelEndpoint, str], ConcurrencyLimiter] = (
    WeakValueDictionary()
)


def get_concurrency_limiter(endpoint: ModelEndpoint, model: str) -> ConcurrencyLimiter:
    """Return the shared limiter for `model`. It is discarded when no call references it."""
    return _limiters.setdefault((endpoint, model), ConcurrencyLimiter())
