"""File access that cannot escape a workspace, even through symlinks that generated code created.

A path is resolved and checked first. It is then opened one directory at a time without following
symlinks, so code that is still running cannot replace a directory with a symlink in between.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from perdure.core.text import generate_temp_file_name

ATTACHMENTS_DIRECTORY = "attachments"
MAX_READ_BYTES = 64 * 2**20
_MAX_DEPTH = 64
_ENTRY_TYPES = frozendict({stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "link"})


@dataclass(frozen=True)
class DirectoryEntry:
    """A result of `Workspace.walk`. Direct children have `depth` 1."""

    path: Path
    stat_result: os.stat_result
    depth: int

    @property
    def type(self) -> str:
        return _ENTRY_TYPES.get(stat.S_IFMT(self.stat_result.st_mode), "other")


@dataclass(frozen=True)
class Workspace:
    """File operations under `root`. A parameter `resolved` takes a result of `resolve`."""

    root: Path
    """An absolute path without symlinks."""

    def resolve(self, path: str | Path) -> Path:
        """Return the real path of `path`. Raises `ValueError` if it is outside `root`."""
        resolved = Path(os.path.realpath(self.root / path))
        if not resolved.is_relative_to(self.root):
            raise ValueError(f"{path} is outside the workspace; use a path inside it")
        return resolved

    def resolve_writable(self, path: str | Path, *, follow_symlinks: bool = True) -> Path:
        """Resolve a path that a model asks to modify.

        Args:
            path: An absolute path, or one relative to `root`.
            follow_symlinks: If false and `path` is a symlink, return the symlink's own path.

        Raises:
            ValueError: `path` is outside `root`, is `root`, or is in the attachments directory.
        """
        unresolved = self.root / path
        if follow_symlinks or unresolved == self.root or not unresolved.is_symlink():
            resolved = self.resolve(path)
        else:
            resolved = self.resolve(unresolved.parent) / unresolved.name
        if resolved == self.root:
            raise ValueError("the workspace itself cannot be changed; name a path inside it")
        # Compare case-insensitively, as some file systems do.
        if resolved.relative_to(self.root).parts[0].casefold() == ATTACHMENTS_DIRECTORY:
            raise ValueError(
                f"{ATTACHMENTS_DIRECTORY}/ is read-only; copy the file elsewhere to change it"
            )
        return resolved

    def get_relative_path(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    @contextmanager
    def open_directory(self, resolved: Path, *, create: bool = False) -> Iterator[int]:
        """Yield a descriptor of the directory, for `dir_fd`."""
        current = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in resolved.relative_to(self.root).parts:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=current)
                child = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=current)
                os.close(current)
                current = child
            yield current
        finally:
            os.close(current)

    def open(self, path: str | Path) -> BinaryIO:
        resolved = self.resolve(path)
        if resolved == self.root:
            raise IsADirectoryError(f"{path} is a directory")
        with self.open_directory(resolved.parent) as parent:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            descriptor = os.open(resolved.name, flags, dir_fd=parent)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise ValueError(f"{self.get_relative_path(resolved)} is not a regular file")
        return os.fdopen(descriptor, "rb")

    def read(self, path: str | Path) -> bytes:
        with self.open(path) as file:
            size = os.fstat(file.fileno()).st_size
            if size > MAX_READ_BYTES:
                raise ValueError(f"{path} is over {MAX_READ_BYTES >> 20} MiB; read it with code")
            return file.read(size)

    @contextmanager
    def open_atomic_writer(
        self, path: str | Path, *, exclusive: bool = False
    ) -> Iterator[BinaryIO]:
        """Yield a temporary file that atomically replaces `path` when the block succeeds.

        Raises:
            FileExistsError: `exclusive` is true and `path` exists.
        """
        resolved = self.resolve(path)
        if resolved.is_dir():
            raise IsADirectoryError(f"{self.get_relative_path(resolved)} is a directory")
        name, temp_name = resolved.name, generate_temp_file_name()
        with self.open_directory(resolved.parent, create=True) as parent:
            descriptor = os.open(
                temp_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent
            )
            try:
                with os.fdopen(descriptor, "wb") as file:
                    yield file
                    with suppress(FileNotFoundError):
                        existing_stat = os.stat(name, dir_fd=parent, follow_symlinks=False)
                        os.fchmod(descriptor, existing_stat.st_mode & 0o777)
                publish = os.link if exclusive else os.replace
                publish(temp_name, name, src_dir_fd=parent, dst_dir_fd=parent)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(temp_name, dir_fd=parent)

    def write(self, path: str | Path, data: bytes, *, exclusive: bool = False) -> None:
        with self.open_atomic_writer(path, exclusive=exclusive) as file:
            file.write(data)

    def remove(self, resolved: Path) -> None:
        with self.open_directory(resolved.parent) as parent:
            if stat.S_ISDIR(os.lstat(resolved.name, dir_fd=parent).st_mode):
                shutil.rmtree(resolved.name, dir_fd=parent)
            else:
                os.unlink(resolved.name, dir_fd=parent)

    def move(self, source: Path, target: Path) -> None:
        with (
            self.open_directory(source.parent) as source_parent,
            self.open_directory(target.parent, create=True) as target_parent,
        ):
            os.replace(source.name, target.name, src_dir_fd=source_parent, dst_dir_fd=target_parent)

    def walk(
        self,
        resolved: Path,
        *,
        max_depth: int = _MAX_DEPTH,
        include_hidden: bool = True,
        _level: int = 1,
    ) -> Iterator[DirectoryEntry]:
        """Yield the entries under `resolved` in name order. Symlinks are listed, not followed."""
        entries = []
        with self.open_directory(resolved) as descriptor:
            for name in sorted(os.listdir(descriptor)):  # noqa: PTH208
                if include_hidden or not name.startswith("."):
                    with suppress(FileNotFoundError):
                        entries.append(
                            DirectoryEntry(
                                resolved / name, os.lstat(name, dir_fd=descriptor), _level
                            )
                        )
        for entry in entries:
            yield entry
            if entry.type == "directory" and _level < max_depth:
                yield from self.walk(
                    entry.path,
                    max_depth=max_depth,
                    include_hidden=include_hidden,
                    _level=_level + 1,
                )
