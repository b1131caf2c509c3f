"""Creates directories without recreating a home that was deleted while it was in use."""

import errno
import os
from pathlib import Path

_protected_roots: set[Path] = set()


def protect_root(root: Path) -> None:
    """Prevent `create_directory` from creating `root` in this process."""
    _protected_roots.add(root)


def create_directory(path: Path) -> None:
    """Create `path` and its missing parents.

    Raises:
        FileNotFoundError: One of them is a protected root that has been deleted.
    """
    if path.is_dir():
        return
    if path in _protected_roots:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    create_directory(path.parent)
    path.mkdir(exist_ok=True)
