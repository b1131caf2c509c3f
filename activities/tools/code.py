"""Tools that run Python code in the sandbox and install packages for it."""

import asyncio
import platform
import secrets
import sys
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.processes import ProcessResult
from perdure.activities.runtime.secret_resolver import SecretResolver
from perdure.activities.sandbox.packages import (
    PIP_INSTALL,
    get_install_timeout_seconds,
    install_packages,
)
from perdure.activities.sandbox.runner import format_process_output, run_sandboxed
from perdure.activities.tool_calls.function_context import get_workspace

_TimeoutSeconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_PYPROJECT_TEMPLATE = b'[project]\nname = "workspace"\nversion = "0.1.0"\n'


async def execute_code(
    code: str, time_out: _TimeoutSeconds = 60, *, _activity_context: ActivityContext
) -> str:
    """Run Python code in the workspace, and return what it prints.

    Args:
        time_out: Seconds after which it is stopped.
    """
    workspace = get_workspace(_activity_context)
    script_path = workspace.root / f".execute-{secrets.token_hex(4)}.py"
    await asyncio.to_thread(workspace.write, script_path, code.encode())
    try:
        process = await run_sandboxed(
            _activity_context, [sys.executable, script_path], timeout_seconds=time_out
        )
    finally:
        with suppress(FileNotFoundError):
            workspace.remove(script_path)
    output = "".join(
        format_process_output(_activity_context.secrets, stream)
        for stream in (process.stdout, process.stderr)
    )
    if process.exit_code == 0:
        return output
    return f"{output}\n[The code {process.exit_description}.]".lstrip()


async def install_python_packages(
    packages: Annotated[list[str], Field(min_length=1, max_length=100)],
    upgrade: bool = False,
    *,
    _activity_context: ActivityContext,
) -> dict[str, Any]:
    """Install Python packages for the code that this run executes.

    Args:
        packages: Names with optional versions, such as pandas>=2. Each needs a wheel.
    """
    process = await install_packages(_activity_context, packages, upgrade)
    return _build_command_result(
        _activity_context.secrets,
        [*PIP_INSTALL, *packages],
        process,
        "install",
        get_install_timeout_seconds(_activity_context.environment),
    )


def init_python_env(
    python_version: str | None = None, *, _activity_context: ActivityContext
) -> dict[str, Any]:
    """Make the workspace a Python project that is ready to install packages and run code."""
    workspace, version = get_workspace(_activity_context), platform.python_version()
    message = f"Python {version} is ready."
    if python_version and not f"{version}.".startswith(f"{python_version}."):
        message = f"Python {python_version} is not available; code runs on Python {version}."
    if not (workspace.root / "pyproject.toml").exists():
        workspace.write("pyproject.toml", _PYPROJECT_TEMPLATE)
    step = {"step": "init", "returncode": 0, "stdout": message, "stderr": ""}
    return {"workspace_root": str(workspace.root), "steps": [step]}


async def uv_run(
    module: str | None = None,
    script: str | None = None,
    args: list[str] | None = None,
    env: dict[str, str] | None = None,
    timeout_seconds: _TimeoutSeconds | None = None,
    *,
    _activity_context: ActivityContext,
) -> dict[str, Any]:
    """Run a Python script in the workspace, or a module, with the installed packages.

    Args:
        module: A module to run as with python -m. Give this or script.
        script: The path of a script in the workspace.
    """
    if bool(module) == bool(script):
        raise ValueError("give exactly one of module and script")
    workspace = get_workspace(_activity_context)
    target = ["-m", module] if module else [str(workspace.resolve(script or ""))]
    arguments = [*target, *(args or [])]
    timeout_seconds = timeout_seconds or get_install_timeout_seconds(_activity_context.environment)
    process = await run_sandboxed(
        _activity_context, [sys.executable, *arguments], timeout_seconds=timeout_seconds, env=env
    )
    result = _build_command_result(
        _activity_context.secrets, ["python", *arguments], process, "run", timeout_seconds
    )
    return {**result, "workspace_root": str(workspace.root)}


def _build_command_result(
    resolver: SecretResolver,
    command: list[str],
    process: ProcessResult,
    step: str,
    timeout_seconds: float,
) -> dict[str, Any]:
    result: dict[str, Any] = {
        "command": command,
        "stdout": format_process_output(resolver, process.stdout),
        "stderr": format_process_output(resolver, process.stderr),
        "returncode": process.exit_code,
        "step": step,
    }
    if process.stop_reason:
        result["error"] = f"The command {process.stop_reason}."
    if process.timed_out:
        result |= {"timed_out": True, "timeout": timeout_seconds}
    return result
