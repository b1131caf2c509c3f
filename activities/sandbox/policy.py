"""Computes the paths that sandboxed code may access."""

import logging
import os
import site
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

_logger = logging.getLogger(__name__)

# Only subdirectories of /usr are readable, because containers often have the project in /usr/src.
_SYSTEM_SUBDIRECTORIES = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
_SYSTEM_FILES = (
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/os-release", "/etc/fonts"),
    *("/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/mime.types", "/etc/matplotlibrc"),
    *("/etc/hosts", "/etc/resolv.conf", "/etc/ssl/certs", "/etc/ssl/cert.pem"),
    *("/etc/ssl/openssl.cnf", "/etc/pki/tls/certs", "/etc/pki/ca-trust", "/etc/ca-certificates"),
    *("/var/cache/fontconfig", "/sys/devices/system/cpu", "/nix/store"),
    *("/System/Library", "/Library/Fonts", "/Library/Frameworks", "/private/var/db/timezone"),
    *("/opt/homebrew/Cellar", "/opt/homebrew/opt", "/usr/local/Cellar", "/usr/local/opt"),
)
_INSTALLATION_SUBPATHS = ("bin", "lib", "lib64", "pyvenv.cfg")
_CONDA_SUBPATHS = ("share", "ssl", "etc/fonts", "fonts")


@dataclass(frozen=True)
class SandboxPolicy:
    """The access granted to one execution. Only the first two directories are writable."""

    workspace_directory: Path
    scratch_directory: Path
    """`HOME` and `TMPDIR` of the sandboxed process. It is deleted after one execution."""
    readable_paths: tuple[Path, ...]
    allow_network: bool = False


def list_system_paths() -> list[Path]:
    prefixes = ("/", "/usr", "/usr/local")
    directories = [
        Path(prefix, subdirectory) for prefix in prefixes for subdirectory in _SYSTEM_SUBDIRECTORIES
    ]
    return [*directories, *map(Path, _SYSTEM_FILES)]


def list_user_site_packages() -> list[Path]:
    """Return the `pip install --user` directory if it is on this process's `sys.path`."""
    return [Path(site.getusersitepackages())] if site.getusersitepackages() in sys.path else []


def iterate_installation_paths(program: Path) -> Iterator[Path]:
    """Yield the paths that `program` needs from each installation in its symlink chain.

    A whole prefix is never yielded, because `python -m venv .` makes the project a prefix.
    """
    link_chain = [program]
    while link_chain[-1].is_symlink():
        link_chain.append(Path(os.path.normpath(link_chain[-1].parent / link_chain[-1].readlink())))
    if program == Path(sys.executable):  # A venv may contain a copy instead of a symlink.
        link_chain.append(Path(sys.base_prefix, "bin", "python"))
    for executable in (*link_chain, program.resolve()):
        yield executable
        prefix = executable.parent.parent
        if executable.parent.name == "bin":
            conda_subpaths = _CONDA_SUBPATHS if (prefix / "conda-meta").is_dir() else ()
            yield from (prefix / subpath for subpath in (*_INSTALLATION_SUBPATHS, *conda_subpaths))


def list_pth_directories(readable_paths: Iterable[Path]) -> Iterator[Path]:
    """Yield the directories that `.pth` files under `readable_paths` add to `sys.path`."""
    for root in readable_paths:
        for pth_file in root.glob("python3*/*-packages/*.pth"):
            try:
                for line in os.fsdecode(pth_file.read_bytes()).splitlines():
                    directory = Path(os.path.normpath(pth_file.parent / line.strip()))
                    if directory.is_dir():
                        yield directory
            except OSError as error:
                _logger.info("skipping the unreadable .pth file %s: %s", pth_file, error)


def exclude_paths(paths: Iterable[Path], hidden_paths: Iterable[Path]) -> tuple[Path, ...]:
    """Subtract `hidden_paths` from `paths`.

    A directory that contains a hidden path is replaced by its other children, except symlinks.

    Returns:
        The remaining paths that exist, sorted, without those that another one contains.
    """
    resolved_hidden_paths = [path.resolve() for path in hidden_paths]
    visible_paths = {
        visible_path
        for path in set(paths)
        if os.path.exists(path)  # noqa: PTH110
        for visible_path in _expand_excluding_hidden(path, resolved_hidden_paths)
    }
    return tuple(sorted(path for path in visible_paths if visible_paths.isdisjoint(path.parents)))


def _expand_excluding_hidden(path: Path, hidden_paths: list[Path]) -> Iterator[Path]:
    resolved_path = path.resolve()
    if not any(hidden_path.is_relative_to(resolved_path) for hidden_path in hidden_paths):
        yield path
    elif resolved_path not in hidden_paths:
        for child in path.iterdir():
            if not child.is_symlink():
                yield from _expand_excluding_hidden(child, hidden_paths)
