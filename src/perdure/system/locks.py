"""Advisory file locks, which the kernel releases when their holder exits or is killed.

A lock is an open file: closing the file releases it, and a child process can inherit it. This
module calls `fcntl` because `filelock` offers neither shared `flock` locks nor byte-range locks.
"""

import asyncio
import fcntl
import math
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO
from weakref import WeakValueDictionary

from perdure.system.directories import create_directory

_POLL_INTERVAL_SECONDS = 0.02
_CONTENTION_ERRORS = (BlockingIOError, PermissionError)  # POSIX allows EAGAIN or EACCES.

_task_locks: WeakValueDictionary[Path | str, asyncio.Lock] = WeakValueDictionary()
"""Queues the tasks of this process in order, so that only the first one polls the file lock."""


def try_lock(path: Path, *, shared: bool = False, create: bool = True) -> BinaryIO | None:
    """Lock `path` without waiting.

    Args:
        path: The lock file.
        shared: Take a shared lock instead of an exclusive one.
        create: Create a missing file and its parents, instead of raising `FileNotFoundError`.

    Returns:
        The locked file, open for reading and writing, or None if a conflicting lock is held.
    """
    if create:
        create_directory(path.parent)
    file = path.open("a+b" if create else "r+b")
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except _CONTENTION_ERRORS:
        file.close()
        return None
    return file


async def acquire_lock(path: Path, *, shared: bool = False) -> BinaryIO:
    """Wait until `try_lock` succeeds, and return the locked file."""
    while not (file := try_lock(path, shared=shared)):
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    return file


def acquire_lock_sync(
    path: Path, *, shared: bool = False, timeout_seconds: float = math.inf
) -> BinaryIO:
    """Block the calling thread until `try_lock` succeeds, and return the locked file.

    Raises:
        TimeoutError: A conflicting lock is still held after `timeout_seconds`.
    """
    deadline = time.monotonic() + timeout_seconds
    while not (file := try_lock(path, shared=shared)):
        if time.monotonic() >= deadline:
            raise TimeoutError(f"cannot lock {path} within {timeout_seconds:g} seconds")
        time.sleep(_POLL_INTERVAL_SECONDS)
    return file


@asynccontextmanager
async def lock_file(path: Path) -> AsyncIterator[BinaryIO]:
    """Hold an exclusive lock on `path`. Yield the file, positioned to read from its start."""
    async with _task_locks.setdefault(path, asyncio.Lock()):
        with await acquire_lock(path) as file:
            file.seek(0)
            yield file


@asynccontextmanager
async def lock_key(path: Path, key: str) -> AsyncIterator[None]:
    """Hold an exclusive lock on `key`. Each key locks one byte of `path`, so it needs no file."""
    descriptor = _open_persistent_descriptor(path)
    offset = int.from_bytes(sha256(key.encode()).digest()[:7])
    async with _task_locks.setdefault(key, asyncio.Lock()):
        while not _try_lock_byte(descriptor, offset):
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        try:
            yield
        finally:
            fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, offset)


def is_locked(path: Path) -> bool:
    """Return whether any shared or exclusive lock is held on `path`."""
    return _has_conflicting_lock(path, shared=False)


def is_locked_exclusively(path: Path) -> bool:
    return _has_conflicting_lock(path, shared=True)


def is_deleted(file: BinaryIO) -> bool:
    """Return whether the open `file` was unlinked, even if its path has been created again."""
    return not os.fstat(file.fileno()).st_nlink


def _has_conflicting_lock(path: Path, *, shared: bool) -> bool:
    try:
        file = try_lock(path, shared=shared, create=False)
    except FileNotFoundError:
        return False
    if file:
        file.close()
    return file is None


def _try_lock_byte(descriptor: int, offset: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
    except _CONTENTION_ERRORS:
        return False
    return True


@cache
def _open_persistent_descriptor(path: Path) -> int:
    """Open `path` once. Closing it would release all of this process's byte-range locks on it."""
    return os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
