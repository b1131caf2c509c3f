"""The built-in tools and the edge processor that execute code."""

from pathlib import Path

import pytest

from perdure.activities.tool_calls.function_context import build_function_context
from perdure.functions.catalog import load_catalog

pytestmark = pytest.mark.integration


async def test_execute_code_runs_in_the_workspace(tool_harness):
    code = "import sys; open('made', 'w'); print('out'); sys.exit('err')"
    assert (
        await tool_harness.call_tool("execute_code", code=code)
        == "out\nerr\n\n[The code ended with exit code 1.]"
    )
    assert [path.name for path in tool_harness.workspace_directory.iterdir()] == ["made"]


async def test_code_tools_time_out(tool_harness):
    await tool_harness.call_json_tool(
        "save_file", path="loop.py", content="import time; time.sleep(600)"
    )
    assert "timed out" in await tool_harness.call_tool(
        "execute_code", code="import loop", time_out=0.2
    )
    assert (await tool_harness.call_json_tool("uv_run", script="loop.py", timeout_seconds=0.2))[
        "timed_out"
    ]


async def test_uv_run_passes_arguments_and_variables(tool_harness):
    code = "import os, sys; print(sys.argv[1:], os.environ['A'])"
    await tool_harness.call_json_tool("save_file", path="app/show.py", content=code)
    report = await tool_harness.call_json_tool(
        "uv_run", script="app/show.py", args=["a b", 2], env={"A": "$x"}
    )
    assert (report["stdout"], report["returncode"]) == ("['a b', '2'] $x\n", 0)
    assert "exactly one" in await tool_harness.call_failing_tool("uv_run")
    assert "outside the workspace" in await tool_harness.call_failing_tool(
        "uv_run", script="../x.py"
    )


async def save_and_run(tool_harness, files):
    text = "Here it is.\n\n" + "\n\n".join(
        f"{name}\n```python\n{code}\n```" for name, code in files.items()
    )
    processor = load_catalog(None, {}, Path()).processors["code_save_and_run"].function
    return await processor(text, build_function_context(tool_harness.create_context()))


async def test_save_and_run_replaces_only_its_own_files(tool_harness):
    (tool_harness.workspace_directory / "notes.txt").write_text("keep")
    result = await save_and_run(
        tool_harness, {"main.py": "import lib.old", "lib/old.py": "print('hi')"}
    )
    assert result.startswith("main.py\n```python\nimport lib.old\n```\n\nlib/old.py\n")
    assert result.endswith("```\n\nhi\nThe program ran successfully.")
    result = await save_and_run(tool_harness, {"main.py": "import lib.old"})
    assert 'File "main.py"' in result and "No module named 'lib.old'" in result
    assert (tool_harness.workspace_directory / "notes.txt").read_text() == "keep"


async def test_save_and_run_rejects_paths_outside_the_workspace(tool_harness):
    for name in ("../out.py", str(tool_harness.project_directory / "out.py")):
        assert "outside the workspace" in await save_and_run(
            tool_harness, {name: "1", "main.py": "1"}
        )
    assert not list(tool_harness.project_directory.rglob("*.py"))
    assert await save_and_run(tool_harness, {}) == "Here it is.\n\n"


async def test_save_and_run_reports_exit_code_and_timeout(tool_harness):
    assert (await save_and_run(tool_harness, {"main.py": "exit(3)"})).endswith("with exit code 3.")
    sigterm_ignoring_code = (
        "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)"
    )
    assert (await save_and_run(tool_harness, {"main.py": sigterm_ignoring_code})).endswith(
        "and was stopped."
    )
