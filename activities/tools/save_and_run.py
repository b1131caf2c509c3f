"""The `code_save_and_run` edge processor."""

import asyncio
import json
import logging
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.sandbox.runner import format_process_output, run_sandboxed
from perdure.activities.tool_calls.function_context import get_workspace
from perdure.core.text import normalize_newlines
from perdure.functions.workspace import Workspace
from perdure.graph.registry import Context
from perdure.system.locks import lock_file

_logger = logging.getLogger(__name__)

RUN_TIMEOUT_SECONDS = 3.0
_SAVED_FILES_MANIFEST = ".code_save_and_run.json"
_FILE_NAME_PATTERN = re.compile(r"[\w./\\-]*\.\w+")


async def code_save_and_run(text: str, function_context: Context) -> str:
    """Save each named code block as a file, run main.py, and add how that went."""
    files = dict(_parse_named_code_blocks(text))
    if not files:
        return text
    context: ActivityContext = function_context["_activity_context"]
    blocks = "\n\n".join(f"{name}\n```python\n{code}\n```" for name, code in files.items())
    run_directory = context.resources.home.get_run_directory(context.metadata.run_config.run_id)
    # Without the lock, parallel edges could run each other's main.py.
    async with lock_file(run_directory / "program.lock"):
        return f"{blocks}\n\n{await _save_and_run(context, files)}"


async def _save_and_run(context: ActivityContext, files: dict[str, str]) -> str:
    workspace = get_workspace(context)
    try:
        saved_paths = await asyncio.to_thread(_replace_files, workspace, files)
    except (ValueError, OSError) as error:
        return f"The program was not run, since its files could not be saved: {error}"
    if "main.py" not in saved_paths:
        return "The files were saved, but not run: none of them is main.py."
    process = await run_sandboxed(
        context, [sys.executable, "main.py"], timeout_seconds=RUN_TIMEOUT_SECONDS
    )
    summary = (
        "The program ran successfully."
        if process.exit_code == 0
        else f"The program {process.exit_description}."
    )
    if process.timed_out:
        summary = (
            f"The program was still running after {RUN_TIMEOUT_SECONDS:g} seconds, and was stopped."
        )
    streams = (
        format_process_output(context.secrets, process.stdout),
        format_process_output(context.secrets, process.stderr).replace(f"{workspace.root}/", ""),
    )
    return "\n".join([*(stream.rstrip("\n") for stream in streams if stream), summary])


def _parse_named_code_blocks(text: str) -> Iterator[tuple[str, str]]:
    """Yield the file name and code of each fenced block whose preceding line is a file name."""
    lines, previous_line = iter(normalize_newlines(text).split("\n")), ""
    for line in lines:
        if line.startswith("```"):
            code_lines: list[str] = []
            for code_line in lines:
                if code_line.rstrip() == "```":
                    name = previous_line.strip(" \t#*`:")
                    if line.rstrip() in ("```", "```python") and _is_file_name(name):
                        yield name, "\n".join(code_lines)
                    break
                code_lines.append(code_line)
        previous_line = line


def _is_file_name(name: str) -> bool:
    return len(name) < 250 and bool(_FILE_NAME_PATTERN.fullmatch(name))


def _replace_files(workspace: Workspace, files: dict[str, str]) -> list[str]:
    """Delete the files that this processor saved last, write `files`, and return their paths."""
    code_by_path = {workspace.resolve_writable(name): code for name, code in files.items()}
    for previous_path in _load_saved_paths(workspace):
        try:
            path = workspace.resolve_writable(previous_path, follow_symlinks=False)
            if path.is_file():
                workspace.remove(path)
        except (ValueError, OSError) as error:
            _logger.info(
                "cannot remove %s from workspace %s: %s", previous_path, workspace.root, error
            )
    saved_paths = [workspace.get_relative_path(path) for path in code_by_path]
    workspace.write(_SAVED_FILES_MANIFEST, json.dumps(saved_paths).encode())
    for path, code in code_by_path.items():
        workspace.write(path, f"{code}\n".encode())
    return saved_paths


def _load_saved_paths(workspace: Workspace) -> list[Path]:
    try:
        return [Path(name) for name in json.loads(workspace.read(_SAVED_FILES_MANIFEST))]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, TypeError) as error:
        _logger.info(
            "ignoring unreadable %s in workspace %s: %s",
            _SAVED_FILES_MANIFEST,
            workspace.root,
            type(error).__name__,
        )
        return []
