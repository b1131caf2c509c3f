"""The built-in video tools."""

import shutil
import subprocess

import pytest

pytestmark = pytest.mark.integration


async def test_video_tools_reject_paths_outside_the_workspace(tool_harness):
    outside = str(tool_harness.write_file("scene.py", "class A(Scene): ..."))
    assert "outside the workspace" in await tool_harness.call_failing_tool(
        "render_manim", script_path=outside
    )
    assert "outside the workspace" in await tool_harness.call_failing_tool(
        "concat_videos", video_paths=[outside]
    )


async def test_video_rendering_preserves_other_media(tool_harness):
    existing_files = [
        tool_harness.write_file("media/mine", "x"),
        tool_harness.write_file(tool_harness.workspace_directory / "media/mine", "x"),
    ]
    fake_manim_source = """
        import pathlib, sys
        directory = pathlib.Path(sys.argv[3], "videos/scene/480p15")
        directory.mkdir(parents=True)
        (directory / f"{sys.argv[-1]}.mp4").write_text(sys.argv[1])
    """
    tool_harness.write_file(tool_harness.workspace_directory / "manim.py", fake_manim_source)
    tool_harness.write_file(
        tool_harness.workspace_directory / "a/scene.py",
        "class Helper: ...\nclass Intro(Scene): ...",
    )
    video = tool_harness.workspace_directory / "a/Intro.mp4"
    assert await tool_harness.call_tool(
        "render_manim", script_path="a/scene.py", quality="l"
    ) == str(video)
    assert video.read_text() == "-ql" and all(path.exists() for path in existing_files)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
async def test_videos_are_concatenated(tool_harness):
    input_video = tool_harness.workspace_directory / "it's one.mp4"
    subprocess.run(
        ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "testsrc=d=1", input_video], check=True
    )
    output_path = await tool_harness.call_tool(
        "concat_videos", video_paths=[input_video.name, str(input_video)]
    )
    probe_command = [
        "ffprobe",
        "-v",
        "error",
        "-show_entries",
        "format=duration",
        "-of",
        "csv=p=0",
        output_path,
    ]
    assert float(subprocess.check_output(probe_command)) == pytest.approx(2, abs=0.1)
