"""A blob store in an S3-compatible bucket."""

import asyncio
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any

from obstore.exceptions import (
    AlreadyExistsError,
    BaseError,
    PermissionDeniedError,
    UnauthenticatedError,
)
from obstore.store import S3Store
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_random

from perdure.errors import Invalid, UnavailableError
from perdure.storage.blobs import OUTAGE_TIMEOUT_SECONDS

_CONFIG_KEYS_BY_VARIABLE = frozendict(
    {
        "AWS_ACCESS_KEY_ID": "access_key_id",
        "AWS_SECRET_ACCESS_KEY": "secret_access_key",
        "AWS_SESSION_TOKEN": "session_token",
        "AWS_REGION": "region",
        "AWS_ENDPOINT_URL": "endpoint",
    }
)
RETRY_TIMEOUT = timedelta(seconds=15)
READ_TIMEOUT = timedelta(seconds=10)
_REQUEST_TIMEOUT = timedelta(minutes=5)
_LARGE_OBJECT_BYTES = 2**18
_logger = logging.getLogger(__name__)


class _TransientStorageError(UnavailableError):
    """A storage failure that a retry may resolve."""


class S3BlobStore:
    """Runs obstore's blocking calls in threads; its async calls can abort an exiting process."""

    def __init__(self, url: str, environment: Mapping[str, str]) -> None:
        if not (match := re.fullmatch(r"s3://([\w.\-]+)((?:/[\w\-][\w.\-]*)*)/?", url, re.ASCII)):
            raise Invalid("PERDURE_STORAGE must look like s3://bucket or s3://bucket/prefix")
        # obstore reads the process environment itself, but not `.env`.
        config: Any = {
            key: environment[name]
            for name, key in _CONFIG_KEYS_BY_VARIABLE.items()
            if environment.get(name)
        }
        if not re.match(r"https?://[^\s/]+(/\S*)?$", config.get("endpoint", "https://aws")):
            raise Invalid("AWS_ENDPOINT_URL must be a URL that starts with http:// or https://")
        self._url = url
        self._is_reachable: bool | None = None

        def open_store(read_timeout: timedelta) -> S3Store:
            return S3Store(
                match[1],
                prefix=match[2].strip("/") or None,
                config=config,
                client_options={
                    "allow_http": True,
                    "timeout": _REQUEST_TIMEOUT,
                    "read_timeout": read_timeout,
                },
                retry_config={"max_retries": 6, "retry_timeout": RETRY_TIMEOUT},
            )

        with self._translate_errors():
            # Upload time counts towards `read_timeout`, so large requests need a longer one.
            self._store = open_store(READ_TIMEOUT)
            self._long_timeout_store = open_store(_REQUEST_TIMEOUT)

    def _select_store(self, data: bytes) -> S3Store:
        return self._long_timeout_store if len(data) > _LARGE_OBJECT_BYTES else self._store

    async def write(self, name: str, data: bytes) -> None:
        await self._send_with_retry(lambda: self._select_store(data).put(name, data))

    async def create(self, name: str, data: bytes) -> bool:
        def create_object() -> bool:
            with suppress(AlreadyExistsError):
                self._select_store(data).put(name, data, mode="create")
                return True
            return False

        return await self._send_with_retry(create_object)

    async def read(self, name: str) -> bytes:
        return await self._send_with_retry(lambda: bytes(self._store.get(name).bytes()))

    async def list(self, prefix: str) -> dict[str, datetime]:
        objects = await self._send_with_retry(
            lambda: self._store.list(prefix or None, chunk_size=1000).collect()
        )
        return {item["path"]: item["last_modified"] for item in objects}

    async def delete(self, names: Sequence[str]) -> None:
        # A bulk delete can exceed `READ_TIMEOUT`.
        store = self._long_timeout_store if len(names) > 1 else self._store
        await self._send_with_retry(lambda: store.delete(list(names)))

    async def _send_with_retry[T](self, request: Callable[[], T]) -> T:
        """Retry during an outage, unless the bucket never responded: its URL may be wrong."""
        try:
            return await self._send_request(request)
        except _TransientStorageError as error:
            if self._is_reachable is None or not (timeout_seconds := OUTAGE_TIMEOUT_SECONDS.get()):
                raise
            if self._is_reachable:
                _logger.warning("Steps are waiting: %s", error)
            self._is_reachable = False
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(_TransientStorageError),
            wait=wait_random(1, 3),
            stop=stop_after_delay(timeout_seconds),
            reraise=True,
        )
        return await retrying(self._send_request, request)

    async def _send_request[T](self, request: Callable[[], T]) -> T:
        with self._translate_errors():
            result = await asyncio.to_thread(request)
        self._is_reachable = True
        return result

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, FileNotFoundError) as error:
            message, error_class = str(error), UnavailableError
            if "NoSuchBucket" in message:
                hint = "the bucket does not exist; create it"
            elif isinstance(error, FileNotFoundError):
                raise
            elif (
                isinstance(error, PermissionDeniedError | UnauthenticatedError)
                or " 403 " in message
            ):
                hint = "access was denied; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            else:
                cause = (
                    "it does not answer" if "TimedOut" in message else message.splitlines()[0][:300]
                )
                hint = f"{cause}; check AWS_ENDPOINT_URL and the credentials"
                error_class = _TransientStorageError
            raise error_class(f"cannot use the storage at {self._url}: {hint}") from None
