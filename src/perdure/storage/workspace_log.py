"""A run's workspace as a log of change sets, from which any worker can rebuild it."""

from collections.abc import Container, Iterable, Mapping
from typing import Annotated

from pydantic import AfterValidator

from perdure.core.messages import Blob
from perdure.core.record import Record
from perdure.errors import Invalid
from perdure.storage.append_log import AppendLog
from perdure.storage.blobs import get_run_prefix
from perdure.storage.content_store import ContentStore


class WorkspaceFile(Blob):
    """The content and mode of one workspace file."""

    executable: bool = False


DIRECTORY_MARKER = WorkspaceFile(sha256="", size=0)
"""The entry for a directory, whose path ends in a slash."""
type WorkspaceChanges = dict[str, WorkspaceFile | None]
"""New entries by workspace path. None is a deletion."""


def _validate_workspace_path(path: str) -> str:
    if {"", ".", ".."} & set(path.removesuffix("/").split("/")):
        raise ValueError(f"{path!r} is not a path inside the workspace")
    return path


class ChangeSet(Record):
    """One page of the workspace log."""

    steps: tuple[str, ...] = ()
    """The publishing step, then concurrent steps in the same directory. Empty for a seed."""
    changes: dict[Annotated[str, AfterValidator(_validate_workspace_path)], WorkspaceFile | None]


def open_workspace_log(store: ContentStore, run_id: str) -> AppendLog:
    return AppendLog(store.blobs, f"{get_run_prefix(run_id)}/files")


def get_packages_blob_name(run_id: str) -> str:
    """Return the name of the blob that lists the Python packages installed by the run."""
    return f"{get_run_prefix(run_id)}/packages.json"


async def read_change_sets(store: ContentStore, run_id: str, start: int = 0) -> list[ChangeSet]:
    return [
        ChangeSet.model_validate_json(page)
        for page in await open_workspace_log(store, run_id).read(start)
    ]


def merge_change_sets(change_sets: Iterable[ChangeSet]) -> WorkspaceChanges:
    return {path: file for change_set in change_sets for path, file in change_set.changes.items()}


async def list_workspace_files(
    store: ContentStore, run_id: str, steps: Container[str] | None = None
) -> dict[str, WorkspaceFile]:
    """Return the run's files by path. With `steps`, apply only the seed and their changes."""
    changes = merge_change_sets(
        change_set
        for change_set in await read_change_sets(store, run_id)
        if steps is None or not change_set.steps or any(step in steps for step in change_set.steps)
    )
    return {
        path: file for path, file in sorted(changes.items()) if file and file != DIRECTORY_MARKER
    }


async def seed_workspace(store: ContentStore, run_id: str, files: Mapping[str, Blob]) -> None:
    """Set the initial files of an unstarted run. Raises `Invalid` if it has different ones."""
    changes: WorkspaceChanges = {path: WorkspaceFile(**dict(file)) for path, file in files.items()}
    log, data = open_workspace_log(store, run_id), ChangeSet(changes=changes).encode()
    if changes and not await log.append(0, data) and (await log.read())[0] != data:
        raise Invalid(f"the run {run_id} has files already; choose another id")
