"""Tools that render and concatenate videos in the sandbox."""

import ast
import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from perdure.activities.runtime.context import ActivityContext
from perdure.activities.sandbox.runner import format_process_output, run_sandboxed
from perdure.activities.tool_calls.function_context import get_workspace
from perdure.core.text import generate_temp_file_name
from perdure.functions.workspace import Workspace

_TIMEOUT_SECONDS = 1500


async def render_manim(
    script_path: str,
    quality: Literal["l", "m", "h", "p", "k"] = "h",
    preview: bool = True,
    *,
    _activity_context: ActivityContext,
) -> str:
    """Render the first scene of a Manim script in the workspace, and return the video's path.

    Args:
        preview: Has no effect, since there is no display.
    """
    workspace = get_workspace(_activity_context)
    script = workspace.resolve(script_path)
    scene_name = await asyncio.to_thread(_find_first_scene, workspace, script)
    with _create_temporary_directory(workspace) as media_directory:
        options = [f"-q{quality}", "--media_dir", str(media_directory)]
        await _run_command(
            _activity_context,
            "manim",
            [sys.executable, "-m", "manim", *options, str(script), scene_name],
        )
        videos = [
            entry.path
            for entry in workspace.walk(media_directory)
            if entry.path.name == f"{scene_name}.mp4"
        ]
        if not videos:
            raise RuntimeError(
                f"manim made no video of {scene_name}; does the scene play an animation?"
            )
        return _move_video(workspace, videos[0], script.with_name(f"{scene_name}.mp4"))


async def concat_videos(
    video_paths: Annotated[list[str], Field(min_length=1)], *, _activity_context: ActivityContext
) -> str:
    """Join videos of the same format from the workspace, and return the result's path."""
    workspace = get_workspace(_activity_context)
    videos = [workspace.resolve(path) for path in video_paths]
    for video in videos:
        if not video.is_file() or any(character < " " for character in str(video)):
            raise FileNotFoundError(f"{workspace.get_relative_path(video)} is not a video file")
    with _create_temporary_directory(workspace) as directory:
        escaped_paths = (str(video).replace("'", r"'\''") for video in videos)
        workspace.write(
            directory / "list", "".join(f"file '{path}'\n" for path in escaped_paths).encode()
        )
        input_options = ["-f", "concat", "-safe", "0", "-i", str(directory / "list")]
        output_path = directory / "combined_video.mp4"
        await _run_command(
            _activity_context,
            "ffmpeg",
            ["ffmpeg", "-v", "error", *input_options, "-c", "copy", str(output_path)],
        )
        return _move_video(workspace, output_path, videos[0].with_name(output_path.name))


def _find_first_scene(workspace: Workspace, script: Path) -> str:
    classes = [
        node for node in ast.parse(workspace.read(script)).body if isinstance(node, ast.ClassDef)
    ]
    scenes = [node for node in classes if any("Scene" in ast.unparse(base) for base in node.bases)]
    if not classes:
        raise ValueError(f"{workspace.get_relative_path(script)} defines no scene class")
    return (scenes or classes)[0].name


@contextmanager
def _create_temporary_directory(workspace: Workspace) -> Iterator[Path]:
    directory = workspace.root / generate_temp_file_name()
    with workspace.open_directory(directory, create=True):
        try:
            yield directory
        finally:
            workspace.remove(directory)


async def _run_command(context: ActivityContext, program_name: str, command: list[str]) -> None:
    process = await run_sandboxed(context, command, timeout_seconds=_TIMEOUT_SECONDS)
    if process.exit_code != 0:
        output = format_process_output(context.secrets, process.stdout + process.stderr)
        raise RuntimeError(f"{program_name} {process.exit_description}\n{output}".strip())


def _move_video(workspace: Workspace, video: Path, destination: Path) -> str:
    target = workspace.resolve_writable(destination, follow_symlinks=False)
    workspace.move(video, target)
    return str(target)
