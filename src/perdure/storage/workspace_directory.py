"""File access within a workspace directory.

Generated code may create a symbolic link at any time, so no operation follows one.
"""

import errno
import logging
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest
from io import BufferedReader
from pathlib import Path
from secrets import token_hex

from perdure.core.text import TEMP_FILE_PREFIX, generate_temp_file_name
from perdure.storage.workspace_log import DIRECTORY_MARKER, WorkspaceFile

MAX_FILE_BYTES = 512 * 2**20
_SKIPPED_DIRECTORIES = frozenset({".venv", "__pycache__"})
_DIRECTORY_OPEN_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
CLOCK_TICK_NS = 10**9
_logger = logging.getLogger(__name__)

type _StatSignature = tuple[int, int, int]
"""A file's inode, size and ctime."""


def generate_conflict_name(path: str) -> str:
    return f"{path}.conflict-{token_hex(4)}"


class WorkspaceDirectory:
    """Blocking file operations. Paths are relative to `root`; a directory's ends in a slash."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._hash_cache: dict[str, tuple[_StatSignature, WorkspaceFile]] = {}
        self._oversized_paths: set[str] = set()

    def scan(self, directory: str) -> dict[str, WorkspaceFile]:
        """Return the entries under `directory`, recursively. The root is the empty string."""
        files: dict[str, WorkspaceFile] = {}
        pending_directories = [directory]
        while pending_directories:
            current_directory = pending_directories.pop()
            try:
                for path, file in self._iterate_children(current_directory):
                    files[path] = file
                    if file is DIRECTORY_MARKER:
                        pending_directories.append(path)
            except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
                _logger.info("Cannot scan %r in %s: %s", current_directory, self.root, error)
        return files

    def _iterate_children(self, directory: str) -> Iterator[tuple[str, WorkspaceFile]]:
        with self._open_parent(directory) as (parent_fd, _), os.scandir(parent_fd) as entries:
            for entry in entries:
                name = entry.name
                if name.startswith(TEMP_FILE_PREFIX) or not _is_unicode(name):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    if name not in _SKIPPED_DIRECTORIES:
                        yield f"{directory}{name}/", DIRECTORY_MARKER
                elif file := self._hash_file(parent_fd, name, directory + name):
                    yield directory + name, file

    def get_file_info(self, path: str) -> WorkspaceFile | None:
        """Return the digest, size and mode of `path`, or None if it is not a regular file."""
        with suppress(OSError), self._open_parent(path) as (parent_fd, name):
            return self._hash_file(parent_fd, name, path)
        return None

    def _hash_file(self, parent_fd: int, name: str, path: str) -> WorkspaceFile | None:
        try:
            stat_result = os.stat(name, dir_fd=parent_fd, follow_symlinks=False)
            signature = (stat_result.st_ino, stat_result.st_size, stat_result.st_ctime_ns)
            if (cached_entry := self._hash_cache.get(path)) and cached_entry[0] == signature:
                return cached_entry[1]
            size = stat_result.st_size
            if not stat.S_ISREG(stat_result.st_mode) or self._is_too_large(path, size):
                return None
            # A second write within one tick of the file system's clock would not change ctime.
            is_cacheable = time.time_ns() - stat_result.st_ctime_ns > CLOCK_TICK_NS
            with _open_file(parent_fd, name) as stream:
                digest = file_digest(stream, "sha256").hexdigest()
        except FileNotFoundError, PermissionError:
            return None
        file = WorkspaceFile(sha256=digest, size=size, executable=bool(stat_result.st_mode & 0o100))
        if is_cacheable:
            self._hash_cache[path] = (signature, file)
        return file

    def _is_too_large(self, path: str, size: int) -> bool:
        if size > MAX_FILE_BYTES and path not in self._oversized_paths:
            self._oversized_paths.add(path)
            _logger.warning(
                "%r exceeds 512 MiB and is not synchronised; it exists only in %s", path, self.root
            )
        return size > MAX_FILE_BYTES

    def read(self, path: str) -> bytes:
        with self._open_parent(path) as (parent_fd, name), _open_file(parent_fd, name) as file:
            return file.read(MAX_FILE_BYTES)

    def write(self, path: str, data: bytes, executable: bool = False) -> None:
        """Replace `path` atomically. A conflicting entry of another type is renamed."""
        with self._open_parent(path, create_parents=True) as (parent_fd, name):
            if not name:
                return
            temp_name = generate_temp_file_name()
            flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666
            with os.fdopen(os.open(temp_name, flags, mode, dir_fd=parent_fd), "wb") as file:
                file.write(data)
            try:
                _rename_entry(parent_fd, temp_name, name)
            except IsADirectoryError:
                _rename_entry(parent_fd, name, generate_conflict_name(name))
                _rename_entry(parent_fd, temp_name, name)

    def preserve_conflict(self, path: str) -> None:
        """Rename `path` to a conflict name. A process that has it open loses no writes."""
        with suppress(FileNotFoundError), self._open_parent(path) as (parent_fd, name):
            _rename_entry(parent_fd, name, generate_conflict_name(name))

    def remove(self, path: str) -> None:
        """Remove a file, or a directory if it is empty."""
        remove_entry = os.rmdir if path.endswith("/") else os.unlink
        try:
            with self._open_parent(path.removesuffix("/")) as (parent_fd, name):
                remove_entry(name, dir_fd=parent_fd)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
                _logger.warning("Cannot remove %r from %s: %s", path, self.root, error)

    @contextmanager
    def _open_parent(self, path: str, create_parents: bool = False) -> Iterator[tuple[int, str]]:
        """Yield a descriptor of the parent directory of `path`, and the last path component."""
        *parts, name = path.split("/")
        parent_fd = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for part in parts:
                if create_parents:
                    _make_directory(parent_fd, part)
                previous_fd = parent_fd
                parent_fd = os.open(part, _DIRECTORY_OPEN_FLAGS, dir_fd=previous_fd)
                os.close(previous_fd)
            yield parent_fd, name
        finally:
            os.close(parent_fd)


def _make_directory(parent_fd: int, name: str) -> None:
    with suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.stat(name, dir_fd=parent_fd, follow_symlinks=False).st_mode):
            _rename_entry(parent_fd, name, generate_conflict_name(name))
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=parent_fd)


def _rename_entry(parent_fd: int, old_name: str, new_name: str) -> None:
    os.rename(old_name, new_name, src_dir_fd=parent_fd, dst_dir_fd=parent_fd)


def _open_file(parent_fd: int, name: str) -> BufferedReader:
    return os.fdopen(
        os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent_fd), "rb"
    )


def _is_unicode(name: str) -> bool:
    return name.isascii() or name.encode(errors="ignore").decode() == name
