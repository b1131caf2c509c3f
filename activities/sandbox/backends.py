"""The sandbox backends (bubblewrap, Landlock and Seatbelt), and detection of a working one."""

import asyncio
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

lazy import landlockpy

from perdure.activities.runtime.processes import run_process
from perdure.activities.sandbox.policy import (
    SandboxPolicy,
    exclude_paths,
    iterate_installation_paths,
    list_pth_directories,
    list_system_paths,
)
from perdure.errors import PerdureError, UnavailableError
from perdure.system.executables import ensure_executable

_logger = logging.getLogger(__name__)

_MIN_LANDLOCK_ABI = 3  # Earlier versions cannot restrict file truncation.
_DOWNLOAD_TIMEOUT_SECONDS = 60
_PROBE_TIMEOUT_SECONDS = 60
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_READABLE_PROC_PATHS = ("/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat")


@dataclass(frozen=True)
class SandboxLaunchConfig:
    """A wrapper command, or Landlock rules for the supervisor. With neither, code is unconfined."""

    command_prefix: tuple[str, ...] = ()
    landlock: Mapping[str, Any] | None = None


type LaunchConfigBuilder = Callable[[SandboxPolicy], SandboxLaunchConfig]
type _BackendLoader = Callable[[], Awaitable[LaunchConfigBuilder]]


@dataclass(frozen=True)
class SandboxStatus:
    """The result of `detect_sandbox`."""

    name: str | None
    """The name of the selected backend, or None if no backend works."""
    problems: tuple[str, ...] = ()
    """The failure reason of each backend that was tried and rejected."""
    build_launch_config: LaunchConfigBuilder | None = None

    @property
    def unavailable_reason(self) -> str | None:
        if self.name:
            return None
        return (
            f"generated code needs a sandbox, and none works here ({'; '.join(self.problems)}); "
            "repair one, or pass --no-sandbox to run the code with your user's permissions"
        )


def build_bubblewrap_config(executable: Path, policy: SandboxPolicy) -> SandboxLaunchConfig:
    options = ["--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
    options += ["--share-net"] if policy.allow_network else []
    options += ["--proc", "/proc", "--dev", "/dev", "--remount-ro", "/proc"]
    for mount_point in ("/tmp", "/dev/shm"):
        options += ["--bind", str(policy.scratch_directory), mount_point]
    # Python warns on stderr about a .pth entry that does not exist, so each is created empty.
    for path in sorted(set(list_pth_directories(policy.readable_paths))):
        options += ["--dir", str(path)]
    for path in policy.readable_paths:
        options += ["--ro-bind", str(path), str(path)]
    for path in (policy.scratch_directory, policy.workspace_directory):
        options += ["--bind", str(path), str(path)]
    options += ["--remount-ro", "/dev", "--remount-ro", "/"]
    options += ["--chdir", str(policy.workspace_directory)]
    return SandboxLaunchConfig((str(executable), *options, "--"))


def build_landlock_config(policy: SandboxPolicy) -> SandboxLaunchConfig:
    return SandboxLaunchConfig(
        landlock={
            "read": [*map(str, policy.readable_paths), *_READABLE_PROC_PATHS],
            "write": [str(policy.workspace_directory), str(policy.scratch_directory), *_DEVICES],
            "network": policy.allow_network,
        }
    )


def build_seatbelt_config(policy: SandboxPolicy) -> SandboxLaunchConfig:
    """Pass paths as profile parameters, so that no path is parsed as profile syntax."""
    rules = [
        "(version 1) (deny default)",
        "(allow process-fork process-exec sysctl-read file-read-metadata ipc-posix-sem)",
        "(allow signal process-info* (target same-sandbox))",
        '(allow file-read* (literal "/") (subpath "/private/var/db/dyld") (subpath "/dev/fd"))',
        '(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))',
    ]
    if policy.allow_network:
        rules.append(
            '(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))'
        )
    writable_paths = [policy.workspace_directory, policy.scratch_directory, *map(Path, _DEVICES)]
    parameters = []
    for index, path in enumerate([*writable_paths, *policy.readable_paths]):
        access = "file-read* file-write*" if path in writable_paths else "file-read*"
        rules.append(f'(allow {access} file-map-executable (subpath (param "P{index}")))')
        parameters += ["-D", f"P{index}={path.resolve()}"]
    return SandboxLaunchConfig(("/usr/bin/sandbox-exec", "-p", "\n".join(rules), *parameters, "--"))


async def _load_bubblewrap_backend() -> LaunchConfigBuilder:
    try:
        async with asyncio.timeout(_DOWNLOAD_TIMEOUT_SECONDS):
            executable = await ensure_executable("bwrap", "bubblewrap", _logger.info)
            return partial(build_bubblewrap_config, executable)
    except TimeoutError:
        raise UnavailableError("bwrap is not on PATH, and its download timed out") from None


async def _load_landlock_backend() -> LaunchConfigBuilder:
    if not landlockpy.supported() or landlockpy.abi_version() < _MIN_LANDLOCK_ABI:
        raise UnavailableError("it needs Linux 6.2 or later with Landlock enabled")
    return build_landlock_config


async def _load_seatbelt_backend() -> LaunchConfigBuilder:
    return build_seatbelt_config


# In order of preference.
_BACKENDS_BY_PLATFORM: Mapping[str, Mapping[str, _BackendLoader]] = frozendict(
    linux=frozendict(bubblewrap=_load_bubblewrap_backend, landlock=_load_landlock_backend),
    darwin=frozendict(seatbelt=_load_seatbelt_backend),
)
_status_cache: dict[tuple[str | None, str | None], SandboxStatus] = {}


async def detect_sandbox(environment: Mapping[str, str]) -> SandboxStatus:
    """Select the first backend in which Python starts. Only a successful result is cached.

    Args:
        environment: If it sets `PERDURE_SANDBOX`, only the backend of that name is tried.

    Returns:
        The selected backend, if any, and the reasons why others were rejected.
    """
    requested_name = environment.get("PERDURE_SANDBOX") or None
    cache_key = (requested_name, os.environ.get("PATH"))  # PATH selects the bwrap executable.
    if cache_key in _status_cache:
        return _status_cache[cache_key]
    loaders = _BACKENDS_BY_PLATFORM.get(sys.platform, {})
    problems: list[str] = []
    for name in (name for name in loaders if requested_name in (None, name)):
        try:
            build_config = await loaders[name]()
            await _probe_backend(build_config)
        except PerdureError as error:
            _logger.info("sandbox backend %s is unavailable: %s", name, error)
            problems.append(f"{name}: {error}")
        else:
            return _status_cache.setdefault(
                cache_key, SandboxStatus(name, tuple(problems), build_config)
            )
    if not problems:
        supported = " and ".join(loaders) or "none"
        problems.append(
            f"PERDURE_SANDBOX is '{requested_name or ''}', {sys.platform} has {supported}"
        )
    return SandboxStatus(None, tuple(problems))


async def _probe_backend(build_config: LaunchConfigBuilder) -> None:
    """Run an empty Python program in the backend, and raise UnavailableError if it fails."""
    with TemporaryDirectory(prefix="perdure-") as directory_name:
        directory = Path(directory_name).resolve()
        readable_paths = exclude_paths(
            [*list_system_paths(), *iterate_installation_paths(Path(sys.executable))], []
        )
        launch_config = build_config(SandboxPolicy(directory, directory, readable_paths))
        command = [*launch_config.command_prefix, sys.executable, "-c", ""]
        process = await run_process(
            command,
            cwd=directory,
            env={},
            timeout_seconds=_PROBE_TIMEOUT_SECONDS,
            landlock=launch_config.landlock,
        )
    if process.exit_code != 0:
        last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UnavailableError(process.stop_reason or last_line or f"exit code {process.exit_code}")
