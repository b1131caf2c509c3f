"""Synchronises a run's workspace between workers through the run's workspace log.

Files are never merged. A lease lets one replica at a time modify a directory, so each step starts
from the latest version. If that version changes during a step anyway, the step pauses.
"""

import asyncio
import json
import logging
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from copy import replace
from hashlib import sha256
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO
from weakref import WeakValueDictionary

from cachetools import LRUCache
from temporalio import activity

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.secret_resolver import SecretResolver
from perdure.errors import StepError
from perdure.functions.workspace import ATTACHMENTS_DIRECTORY
from perdure.storage.blobs import LocalBlobStore
from perdure.storage.content_store import ContentStore
from perdure.storage.workspace_directory import WorkspaceDirectory
from perdure.storage.workspace_lease import WorkspaceLease
from perdure.storage.workspace_log import (
    DIRECTORY_MARKER,
    ChangeSet,
    WorkspaceChanges,
    WorkspaceFile,
    merge_change_sets,
    open_workspace_log,
    read_change_sets,
)
from perdure.system.locks import acquire_lock_sync, is_locked, lock_file
from perdure.wire.run_config import RunConfig

_MAX_PARALLEL_TRANSFERS = 8
_SMALL_FILE_BYTES = 4 * 2**20
_logger = logging.getLogger(__name__)


class _ReplicaCache:
    def __init__(self) -> None:
        self.referenced = WeakValueDictionary[tuple[Path, str], _WorkspaceReplica]()
        self.recent: LRUCache[tuple[Path, str], _WorkspaceReplica] = LRUCache(64)


async def refresh_workspace(context: ActivityContext) -> None:
    """Apply the logged changes to the local workspace, for an activity that only reads it."""
    replica = _get_replica(context)
    if not await replica.is_current():
        await replica.pull_changes()


@asynccontextmanager
async def sync_workspace(
    context: ActivityContext, *, needs_lease: bool = True
) -> AsyncIterator[None]:
    """Apply the logged changes, and on exit publish the local ones unless cancelled.

    Args:
        context: The current activity.
        needs_lease: False if the activity at most adds attachments, and so cannot conflict.

    Raises:
        StepError: The lease timed out, or another replica changed the step's directory meanwhile.
    """
    replica, access = _get_replica(context), _WorkspaceAccess(context)
    # A local activity blocks its workflow, so it cannot wait. It only adds attachments.
    needs_lease = needs_lease and not (activity.in_activity() and activity.info().is_local)
    is_replicated = context.resources.home.has_bucket
    async with _hold_lease(context, replica) if is_replicated and needs_lease else nullcontext():
        await replica.pull_changes()
        replica.begin_access(access)
        try:
            yield
        except asyncio.CancelledError:
            replica.end_access(access)
            raise
        finally:
            if access in replica.active_accesses:
                await asyncio.shield(replica.commit_access(access))
    if access.conflicting_paths and needs_lease:
        raise StepError(
            f"another worker changed {access.conflicting_paths[0]!r} while this step was running; "
            "a file that both changed has this step's version in NAME.conflict-*; "
            "resume the run to repeat the step on the current files"
        )


@asynccontextmanager
async def _hold_lease(context: ActivityContext, replica: _WorkspaceReplica) -> AsyncIterator[None]:
    lease = WorkspaceLease(
        context.store.blobs,
        context.metadata.run_config.run_id,
        await replica.load_id(),
        context.metadata.workspace_subdirectory,
    )
    timeout = activity.info().start_to_close_timeout if activity.in_activity() else None
    async with lease.hold(timeout.total_seconds() if timeout else None):
        yield


def _get_replica(context: ActivityContext) -> _WorkspaceReplica:
    run_config = context.metadata.run_config
    root = context.resources.home.get_workspace_directory(run_config.run_id)
    key = (root, run_config.first_execution_id)
    cache = context.resources.get_cache(_ReplicaCache)
    replica = cache.referenced.get(key) or _WorkspaceReplica(
        context.store, context.secrets, run_config, root
    )
    replica.secrets = context.secrets  # `resume` or `.env` may have changed a credential.
    cache.recent[key] = replica  # Keeps it alive between activities.
    return cache.referenced.setdefault(key, replica)


class _WorkspaceAccess:
    """One activity's write access to a subdirectory of the workspace."""

    def __init__(self, context: ActivityContext) -> None:
        self.step = context.metadata.step
        self.subdirectory = "".join(
            f"{part}/" for part in Path(context.metadata.workspace_subdirectory).parts
        )
        self.conflict_log_offset = 0
        self.conflicting_paths: list[str] = []

    def has_overlap(self, other: _WorkspaceAccess) -> bool:
        return self.subdirectory.startswith(other.subdirectory) or other.subdirectory.startswith(
            self.subdirectory
        )


class _WorkspaceReplica:
    """One worker's copy of a run's workspace, and the log position that it reflects."""

    def __init__(
        self, store: ContentStore, secrets: SecretResolver, run_config: RunConfig, root: Path
    ) -> None:
        self.secrets = secrets
        self.active_accesses: list[_WorkspaceAccess] = []
        self._store = store
        self._run_id = run_config.run_id
        self._first_execution_id = run_config.first_execution_id
        self._directory = WorkspaceDirectory(root)
        self._log_position = 0
        self._is_initialized = False
        self._logged_files: WorkspaceChanges = {}
        self._pending_change_set: bytes | None = None
        self._in_use_lock_path = root.with_name("workspace.busy")
        self._in_use_lock: BinaryIO | None = None
        # A file, because all the workers of one home share the directory.
        self._conflict_log_path = root.with_name("workspace.conflicts")

    async def load_id(self) -> str:
        """Return the id of this directory, which is equal for all the workers of one home."""
        run_files, name = LocalBlobStore(self._directory.root.parent), "workspace.id"
        if not (run_files.directory / name).exists():
            await run_files.create(name, token_hex(8).encode())
        return (await run_files.read(name)).decode()

    def _read_conflict_log(self) -> list[str]:
        with suppress(FileNotFoundError):
            return self._conflict_log_path.read_text().splitlines()
        return []

    def begin_access(self, access: _WorkspaceAccess) -> None:
        """Register `access`. A shared lock marks the directory as in use for other workers."""
        if not self._in_use_lock:
            # This blocks only while another worker's `is_locked` call probes the file.
            self._in_use_lock = acquire_lock_sync(self._in_use_lock_path, shared=True)
        access.conflict_log_offset = len(self._read_conflict_log())
        self.active_accesses.append(access)

    def end_access(self, access: _WorkspaceAccess) -> None:
        self.active_accesses.remove(access)
        if self._in_use_lock and not self.active_accesses:
            self._in_use_lock.close()
            self._in_use_lock = None

    async def run_with_lock(self, operation: Callable[[], Awaitable[None]]) -> None:
        """Run `operation` exclusively. The lock file persists the directory's log position."""
        root = self._directory.root
        async with lock_file(root.with_name("workspace.position")) as file:
            stored_position, _, stored_execution_id = (
                file.read().strip(b"\0").decode().partition(" ")
            )
            if stored_position and stored_execution_id != self._first_execution_id:
                # The directory belongs to an earlier run with this id, pruned on another machine.
                await asyncio.to_thread(shutil.rmtree, root, ignore_errors=True)
            position = int(stored_position or 0) if root.exists() else 0
            root.mkdir(exist_ok=True)
            if position < self._log_position:
                self._log_position, self._logged_files = 0, {}
            if position > self._log_position:
                change_sets = await read_change_sets(self._store, self._run_id, self._log_position)
                self._advance_position(change_sets[: position - self._log_position])
            try:
                await operation()
                self._is_initialized = True
            finally:
                file.truncate(0)
                file.write(f"{self._log_position} {self._first_execution_id}".encode())

    async def pull_changes(self) -> None:
        # Shielded, since a thread cannot be cancelled and must not outlive the lock.
        await asyncio.shield(self.run_with_lock(self.apply_remote_changes))

    async def is_current(self) -> bool:
        new_change_sets = await read_change_sets(self._store, self._run_id, self._log_position)
        return self._is_initialized and not new_change_sets and self._directory.root.exists()

    def _advance_position(self, change_sets: list[ChangeSet]) -> None:
        self._logged_files.update(merge_change_sets(change_sets))
        self._log_position += len(change_sets)
        if change_sets:
            self._pending_change_set = None

    async def apply_remote_changes(self) -> None:
        change_sets = await read_change_sets(self._store, self._run_id, self._log_position)
        if change_sets and change_sets[0].encode() == self._pending_change_set:
            # This worker's append succeeded, but the response was lost.
            self._advance_position([change_sets.pop(0)])
        changes = merge_change_sets(change_sets)
        deleted_paths = sorted(
            (path for path, file in changes.items() if file is None), reverse=True
        )
        if deleted_paths:
            await asyncio.to_thread(self._remove_paths, deleted_paths)
        active_steps = {access.step for access in self.active_accesses}
        retried_changes = merge_change_sets(
            change_set for change_set in change_sets if active_steps.intersection(change_set.steps)
        )

        async def download(path: str, file: WorkspaceFile) -> None:
            await self._download_file(path, file, path in retried_changes)
            # Recorded per file: if another download fails, a retry must not apply this again.
            self._logged_files[path] = file

        await _transfer_files({path: file for path, file in changes.items() if file}, download)
        self._advance_position(change_sets)

    def _record_remote_change(self, path: str) -> bool:
        """Record `path` for the active steps, if there are any, and return whether there are."""
        is_in_use = bool(self.active_accesses) or is_locked(self._in_use_lock_path)
        # Attachments are added without a lease, and are never modified.
        if is_in_use and ATTACHMENTS_DIRECTORY not in path.split("/")[:-1]:
            with self._conflict_log_path.open("a") as conflict_log:
                conflict_log.write(f"{json.dumps(path)}\n")
        return is_in_use

    def _remove_paths(self, paths: list[str]) -> None:
        for path in paths:
            if path.endswith("/"):
                self._directory.remove(path)
                continue
            self._record_remote_change(path)
            # A file with unpublished local changes is retained.
            if self._is_unmodified(path, self._directory.get_file_info(path)):
                self._directory.remove(path)

    def _is_unmodified(self, path: str, local_file: WorkspaceFile | None) -> bool:
        """Whether `local_file` is the logged version, which has its credentials redacted."""
        logged_file = self._logged_files.get(path)
        if local_file and logged_file and local_file != logged_file:
            with suppress(FileNotFoundError):
                data = self._read_redacted(path)
                local_file = replace(local_file, sha256=sha256(data).hexdigest(), size=len(data))
        return local_file == logged_file

    def _read_redacted(self, path: str) -> bytes:
        return self.secrets.redact_file(self._directory.read(path))

    async def _download_file(self, path: str, file: WorkspaceFile, is_retry: bool) -> None:
        """Write `file`. `is_retry`: it is from another attempt of an active step."""
        directory = self._directory
        if file == DIRECTORY_MARKER:
            return await asyncio.to_thread(directory.write, path, b"")
        local_file = await asyncio.to_thread(directory.get_file_info, path)
        if (local_file and file == self._logged_files.get(path)) or (
            is_retry and local_file == file
        ):
            return None
        data = None if local_file == file else await self._store.get(file)
        return await asyncio.to_thread(self._replace_file, path, file, data)

    def _replace_file(self, path: str, file: WorkspaceFile, data: bytes | None) -> None:
        """`data` is None if the local file already has that content."""
        # If no step is active, a local change is left over from a killed attempt.
        is_in_use = self._record_remote_change(path)
        if data is None:
            return
        local_file = self._directory.get_file_info(path)
        if is_in_use and local_file and not self._is_unmodified(path, local_file):
            self._directory.preserve_conflict(path)
        self._directory.write(path, data, file.executable)

    async def commit_access(self, access: _WorkspaceAccess) -> None:
        try:
            await self.run_with_lock(lambda: self._publish_changes(access))
            paths = map(json.loads, self._read_conflict_log()[access.conflict_log_offset :])
            access.conflicting_paths = [
                path for path in paths if path.startswith(access.subdirectory)
            ]
        finally:
            self.end_access(access)

    async def _publish_changes(self, access: _WorkspaceAccess) -> None:
        log = open_workspace_log(self._store, self._run_id)
        while changes := await self._upload_changes(access.subdirectory):
            overlapping_steps = (
                other.step for other in self.active_accesses if other.has_overlap(access)
            )
            change_set = ChangeSet(
                steps=tuple(dict.fromkeys([access.step, *overlapping_steps])), changes=changes
            )
            self._pending_change_set = change_set.encode()
            if await log.append(self._log_position, self._pending_change_set):
                return self._advance_position([change_set])
            await self.apply_remote_changes()
        return None

    async def _upload_changes(self, subdirectory: str) -> WorkspaceChanges:
        changes = await asyncio.to_thread(self._scan_changes, subdirectory)

        async def upload(path: str, file: WorkspaceFile) -> None:
            try:
                blob = await self._store.put(await asyncio.to_thread(self._read_redacted, path))
                changes[path] = replace(file, sha256=blob.sha256, size=blob.size)
                if changes[path] == self._logged_files.get(path):  # Only credentials differ.
                    del changes[path]
            except FileNotFoundError, IsADirectoryError, NotADirectoryError:
                del changes[path]  # Another step is changing the path and will publish it.

        await _transfer_files(
            {path: file for path, file in changes.items() if file and file != DIRECTORY_MARKER},
            upload,
        )
        return changes

    def _scan_changes(self, subdirectory: str) -> WorkspaceChanges:
        local_files, logged_files = self._directory.scan(subdirectory), self._logged_files
        changes: WorkspaceChanges = {
            path: None
            for path, file in logged_files.items()
            if path not in local_files
            and file
            and path.startswith(subdirectory)
            and path != subdirectory
        }
        for path, file in local_files.items():
            logged_file = logged_files.get(path)
            if not logged_file or (logged_file.sha256, logged_file.executable) != (
                file.sha256,
                file.executable,
            ):
                changes[path] = file
        for path in [path for path, file in changes.items() if file]:
            if self.secrets.redact_file(path.encode()) != path.encode():
                _logger.warning(
                    "Run %s: not storing %r, whose path has a credential",
                    self._run_id,
                    self.secrets.redact(path),
                )
                del changes[path]
        return changes


async def _transfer_files(
    files: dict[str, WorkspaceFile], transfer: Callable[[str, WorkspaceFile], Awaitable[None]]
) -> None:
    """Transfer small files concurrently, and large ones serially to bound memory use."""
    small_files = ((path, file) for path, file in files.items() if file.size <= _SMALL_FILE_BYTES)

    async def transfer_small_files() -> None:
        for path, file in small_files:
            await transfer(path, file)

    transfers = (transfer_small_files() for _ in range(min(_MAX_PARALLEL_TRANSFERS, len(files))))
    for error in await asyncio.gather(*transfers, return_exceptions=True):
        if error:
            raise error
    for path, file in files.items():
        if file.size > _SMALL_FILE_BYTES:
            await transfer(path, file)
