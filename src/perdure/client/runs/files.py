"""Selects a run's workspace files and copies them to a local directory."""

import stat
from collections.abc import Iterable, Mapping
from hashlib import sha256
from pathlib import Path

from perdure.errors import Invalid
from perdure.storage.content_store import ContentStore
from perdure.storage.workspace_log import WorkspaceFile


def select_workspace_files(
    files: Mapping[str, WorkspaceFile], paths: Iterable[str], run_id: str
) -> dict[str, WorkspaceFile]:
    """Return the files at or under `paths`. Raises `Invalid` if a path matches no file."""
    selected_files: dict[str, WorkspaceFile] = {}
    for path in paths:
        matches = {name: file for name, file in files.items() if Path(name).is_relative_to(path)}
        if not matches:
            raise Invalid(f"the run {run_id} has no file '{path}'")
        selected_files |= matches
    return selected_files


async def copy_workspace_files(
    store: ContentStore,
    files: Mapping[str, WorkspaceFile],
    output_directory: Path,
    *,
    overwrite: bool,
) -> None:
    """Implement `Run.fetch`. Every destination is checked before the first is written."""
    destinations = {output_directory / path: file for path, file in files.items()}
    for destination, file in destinations.items():
        if (
            destination.exists()
            and not overwrite
            and sha256(destination.read_bytes()).hexdigest() != file.sha256
        ):
            raise Invalid(
                f"{destination} exists and differs; choose another directory or pass --force"
            )
    for destination, file in destinations.items():
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.write_bytes(await store.get(file))
        if file.executable:
            destination.chmod(destination.stat().st_mode | stat.S_IXUSR)
