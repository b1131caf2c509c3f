"""Installs Python packages for a run.

pip needs network access, so it is isolated from the workspace: it starts in an empty directory,
accepts only wheels, and installs into a directory that sandboxed code can read but not write.
A manifest in the run's storage lets another worker rebuild the same directory.
"""

import asyncio
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from hashlib import sha256
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.processes import (
    ProcessResult,
    build_minimal_environment,
    run_process,
)
from perdure.core.record import Record, stored_as
from perdure.core.text import TEMP_FILE_PREFIX
from perdure.errors import StepError
from perdure.storage.workspace_log import get_packages_blob_name
from perdure.system.locks import lock_file

PIP_INSTALL = ("pip", "install", "--only-binary=:all:", "--no-input")
# --only-binary does not cover a dependency that a wheel names by URL. Every source build starts a
# Python subprocess, which this audit hook blocks.
_PIP_WITHOUT_BUILDS = """
import runpy, sys
def block_builds(event, arguments):
    if event == "subprocess.Popen" and arguments[0] == sys.executable:
        raise PermissionError("a dependency has no wheel, and packages are never built here")
sys.addaudithook(block_builds)
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""
_VERSION_PATTERN = r"(?:[=!~<>]=|[<>])[\w.*+!]+"
_REQUIREMENT_PATTERN = re.compile(
    rf"([A-Za-z0-9][\w.-]*)(?:\[[\w,.-]+\])?(?:{_VERSION_PATTERN}(?:,{_VERSION_PATTERN})*)?",
    re.ASCII,
)
_INDEX_SETTING_PATTERN = re.compile(
    r"(?i)PIP_.*|.*_proxy|SSL_CERT_.*|REQUESTS_CA_BUNDLE|NETRC|XDG_.*|PYTHONUSERBASE"
)


class _PackageManifest(Record):
    requirements: Annotated[dict[str, str], stored_as("requested")] = {}
    """The requested specifiers, by normalized package name."""
    pinned_versions: Annotated[tuple[str, ...], stored_as("pinned")] = ()
    """`name==version` of each installed distribution, including dependencies."""


def get_install_timeout_seconds(environment: Mapping[str, str]) -> float:
    """Parse `LIB_INSTALL_TIMEOUT`, and raise StepError if it is not a number of at least 1."""
    text = environment.get("LIB_INSTALL_TIMEOUT") or "120"
    if not re.fullmatch(r"[1-9]\d*(\.\d+)?", text):
        raise StepError(f"LIB_INSTALL_TIMEOUT is '{text}'; set it to a number of seconds")
    return float(text)


async def install_packages(
    context: ActivityContext, requirements: Sequence[str], upgrade: bool
) -> ProcessResult:
    """Resolve and install `requirements` together with the run's earlier requirements.

    Args:
        context: The context of the calling activity.
        requirements: Package names with optional extras and versions, such as `pandas>=2`.
        upgrade: Whether to resolve again even if the requirements have not changed.

    Returns:
        The result of pip. If pip fails, the previously installed packages stay in use.

    Raises:
        ValueError: A requirement is malformed, or is an option, a path or a URL.
    """
    new_requirements = {
        _parse_package_name(requirement): requirement for requirement in requirements
    }
    async with lock_file(_get_packages_root(context) / ".lock"):
        manifest = await _load_manifest(context)
        all_requirements = manifest.requirements | new_requirements
        if all_requirements == manifest.requirements and not upgrade:
            return ProcessResult(0, b"Already installed.\n", b"")
        process, pinned_versions = await _run_pip_install(context, list(all_requirements.values()))
        if process.exit_code == 0:
            manifest = _PackageManifest(
                requirements=all_requirements, pinned_versions=pinned_versions
            )
            await context.store.blobs.write(
                get_packages_blob_name(context.metadata.run_config.run_id), manifest.encode()
            )
        return process


async def ensure_packages_installed(context: ActivityContext) -> list[Path]:
    """Install the versions in the run's manifest, unless this worker already has them.

    Returns:
        The directories to add to `PYTHONPATH`: one, or none if the run installed nothing.

    Raises:
        StepError: pip failed.
    """
    pinned_versions = (await _load_manifest(context)).pinned_versions
    if not pinned_versions:
        return []
    if not _get_install_directory(context, pinned_versions).exists():
        async with lock_file(_get_packages_root(context) / ".lock"):
            if not _get_install_directory(context, pinned_versions).exists():
                process, _ = await _run_pip_install(context, ["--no-deps", *pinned_versions])
                if process.exit_code != 0:
                    cause = (
                        process.stop_reason
                        or context.secrets.redact(process.stderr.decode(errors="replace"))[-500:]
                    )
                    raise StepError(f"this worker could not install the run's packages: {cause}")
    return [_get_install_directory(context, pinned_versions)]


def _parse_package_name(requirement: str) -> str:
    """Validate `requirement`, and return its package name normalized as in PEP 503."""
    match = _REQUIREMENT_PATTERN.fullmatch(requirement)
    if not match:
        raise ValueError(
            f"'{requirement}' is not a package name with an optional version, such as "
            "pandas>=2; options, paths and URLs are not accepted"
        )
    return re.sub(r"[-_.]+", "-", match[1]).lower()


async def _run_pip_install(
    context: ActivityContext, arguments: list[str]
) -> tuple[ProcessResult, tuple[str, ...]]:
    """Install into a staging directory, and rename it on success. Also return the versions."""
    index_settings = {
        variable: value
        for variable, value in context.environment.items()
        if _INDEX_SETTING_PATTERN.fullmatch(variable)
    }
    with TemporaryDirectory(
        dir=_get_packages_root(context), prefix=TEMP_FILE_PREFIX
    ) as staging_directory:
        target = Path(staging_directory, ".target")
        quiet_options = ("--disable-pip-version-check", "--no-warn-conflicts", "--progress-bar=off")
        pip_command = (sys.executable, "-P", "-c", _PIP_WITHOUT_BUILDS, *PIP_INSTALL[1:])
        process = await run_process(
            [*pip_command, *quiet_options, "--target", target, *arguments],
            cwd=Path(staging_directory),
            env=build_minimal_environment(context.environment)
            | index_settings
            | {"PIP_ROOT_USER_ACTION": "ignore"},
            timeout_seconds=get_install_timeout_seconds(context.environment),
        )
        pinned_versions = await asyncio.to_thread(_list_installed_versions, target)
        if process.exit_code == 0 and not _get_install_directory(context, pinned_versions).exists():
            target.rename(_get_install_directory(context, pinned_versions))
        await asyncio.to_thread(shutil.rmtree, target, ignore_errors=True)
    return process, pinned_versions


def _list_installed_versions(directory: Path) -> tuple[str, ...]:
    return tuple(
        sorted(
            f"{distribution.name}=={distribution.version}"
            for distribution in distributions(path=[str(directory)])
        )
    )


def _get_packages_root(context: ActivityContext) -> Path:
    return context.resources.home.get_run_directory(context.metadata.run_config.run_id) / "packages"


def _get_install_directory(context: ActivityContext, pinned_versions: tuple[str, ...]) -> Path:
    return _get_packages_root(context) / sha256(" ".join(pinned_versions).encode()).hexdigest()[:16]


async def _load_manifest(context: ActivityContext) -> _PackageManifest:
    try:
        return _PackageManifest.model_validate_json(
            await context.store.blobs.read(
                get_packages_blob_name(context.metadata.run_config.run_id)
            )
        )
    except FileNotFoundError:
        return _PackageManifest()
