"""Tools that create, delete, move and copy files and directories in the workspace."""

import os
import shutil
from pathlib import Path
from typing import Any

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.tool_calls.function_context import get_workspace
from perdure.core.text import generate_temp_file_name
from perdure.functions.workspace import Workspace


def create_folder(
    path: str, parents: bool = True, exist_ok: bool = True, *, _activity_context: ActivityContext
) -> dict[str, Any]:
    """Create a folder in the workspace."""
    workspace = get_workspace(_activity_context)
    existed = workspace.resolve(path).is_dir()
    directory = workspace.resolve(path) if existed else workspace.resolve_writable(path)
    if directory.exists() and not (existed and exist_ok):
        raise FileExistsError(f"{path} already exists")
    if not parents and not directory.parent.is_dir():
        raise FileNotFoundError(f"the parent of {path} does not exist; set parents to true")
    with workspace.open_directory(directory, create=True):
        return {**describe_path(workspace, directory), "created": not existed}


def delete_path(
    path: str,
    recursive: bool = False,
    missing_ok: bool = False,
    *,
    _activity_context: ActivityContext,
) -> dict[str, Any]:
    """Delete a file from the workspace, or a folder if recursive is true."""
    workspace = get_workspace(_activity_context)
    target = workspace.resolve_writable(path, follow_symlinks=False)
    if not os.path.lexists(target):
        if not missing_ok:
            raise FileNotFoundError(f"{path} does not exist")
        return {**describe_path(workspace, target), "deleted": False, "reason": "missing"}
    path_type = "directory" if _is_directory(target) else "file"
    if path_type == "directory" and not recursive:
        raise IsADirectoryError(f"{path} is a folder; set recursive to true to delete it")
    workspace.remove(target)
    return {**describe_path(workspace, target), "deleted": True, "type": path_type}


def rename_path(
    src: str, dst: str, overwrite: bool = False, *, _activity_context: ActivityContext
) -> dict[str, Any]:
    """Rename a file or folder in the workspace."""
    result = move_path(src, dst, overwrite, _activity_context=_activity_context)
    return {"previous_path": result.pop("source"), **result, "operation": "rename"}


def move_path(
    src: str, dst: str, overwrite: bool = False, *, _activity_context: ActivityContext
) -> dict[str, Any]:
    """Move a file or folder in the workspace. dst is its whole new path."""
    workspace = get_workspace(_activity_context)
    source, target = (
        workspace.resolve_writable(path, follow_symlinks=False) for path in (src, dst)
    )
    result = _build_transfer_result(workspace, source, target, "move")
    if source == target and os.path.lexists(source):
        return {**result, "skipped": True}
    _check_transfer(workspace, source, target, overwrite)
    _replace_path(workspace, source, target)
    return result


def copy_path(
    src: str, dst: str, overwrite: bool = False, *, _activity_context: ActivityContext
) -> dict[str, Any]:
    """Copy a file or folder in the workspace. dst is the whole path of the copy."""
    workspace = get_workspace(_activity_context)
    source, target = workspace.resolve(src), workspace.resolve_writable(dst, follow_symlinks=False)
    _check_transfer(workspace, source, target, overwrite)
    temporary_path = workspace.root / generate_temp_file_name()
    try:
        skipped_paths = _copy_recursively(workspace, source, temporary_path)
        _replace_path(workspace, temporary_path, target)
    finally:
        if temporary_path.exists():
            workspace.remove(temporary_path)
    result = _build_transfer_result(workspace, source, target, "copy")
    return {**result, "left_out": skipped_paths} if skipped_paths else result


def describe_path(workspace: Workspace, path: Path) -> dict[str, Any]:
    """Return the `path` and `absolute_path` fields of a tool result."""
    return {"path": workspace.get_relative_path(path), "absolute_path": str(path)}


def _build_transfer_result(
    workspace: Workspace, source: Path, target: Path, operation: str
) -> dict[str, Any]:
    return {
        "path": workspace.get_relative_path(target),
        "source": workspace.get_relative_path(source),
        "operation": operation,
    }


def _is_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _check_transfer(workspace: Workspace, source: Path, target: Path, overwrite: bool) -> None:
    source_name = workspace.get_relative_path(source)
    target_name = workspace.get_relative_path(target)
    if not os.path.lexists(source):
        raise FileNotFoundError(f"{source_name} does not exist")
    if _is_within(source, target) or _is_within(target, source):
        raise ValueError(
            f"{source_name} and {target_name} are the same, or one holds the other; "
            "choose another dst"
        )
    if os.path.lexists(target) and not overwrite:
        raise FileExistsError(f"{target_name} already exists; set overwrite to true to replace it")


def _is_within(descendant: Path, ancestor: Path) -> bool:
    """Compare inodes instead of names, because some file systems are case-insensitive."""
    return os.path.lexists(ancestor) and any(
        os.path.lexists(path) and os.path.samestat(path.lstat(), ancestor.lstat())
        for path in (descendant, *descendant.parents)
    )


def _replace_path(workspace: Workspace, source: Path, target: Path) -> None:
    if os.path.lexists(target) and (_is_directory(source) or _is_directory(target)):
        workspace.remove(target)
    workspace.move(source, target)


def _copy_recursively(workspace: Workspace, source: Path, target: Path) -> list[str]:
    """Copy regular files and directories. Return the skipped paths, such as symlinks and FIFOs."""
    if not source.is_dir():
        with (
            workspace.open(source) as source_file,
            workspace.open_atomic_writer(target) as target_file,
        ):
            shutil.copyfileobj(source_file, target_file)
            os.fchmod(target_file.fileno(), os.fstat(source_file.fileno()).st_mode & 0o777)
        return []
    skipped_paths = []
    with workspace.open_directory(target, create=True):
        for entry in workspace.walk(source, max_depth=1):
            if entry.type in ("file", "directory"):
                skipped_paths += _copy_recursively(workspace, entry.path, target / entry.path.name)
            else:
                skipped_paths.append(workspace.get_relative_path(entry.path))
    return skipped_paths
