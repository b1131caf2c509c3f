"""File, network and memory restrictions of the sandbox backends."""

import os
import socket
import sys
import tempfile
import venv
from copy import replace

import pytest

from perdure.activities.sandbox import backends
from perdure.errors import StepError
from perdure.graph.edges.conditions import CODE_FAILED_MARKER
from perdure.graph.nodes.python import check_grant

pytestmark = pytest.mark.integration

PROBE_SOURCE = """
def probe_access(action):
    try:
        action()
        print("yes", end=" ")
    except OSError:
        print("no", end=" ")
"""


def build_read_probe(*paths):
    return PROBE_SOURCE + "".join(
        f"probe_access(lambda: open({str(path)!r}).read())\n" for path in paths
    )


async def test_code_cannot_read_user_files_outside_the_workspace(sandboxed_harness):
    (sandboxed_harness.workspace_directory / "mine").write_text("x")
    private_paths = [".env", "notes.txt", ".perdure/runs/run/secrets.json", "../elsewhere.txt"]
    files = [sandboxed_harness.write_file(name, "{}") for name in private_paths]
    assert (
        await sandboxed_harness.run_python(build_read_probe("mine", *files)) == "yes no no no no "
    )


async def test_code_writes_only_to_the_workspace_and_scratch_directory(sandboxed_harness):
    outside_file = sandboxed_harness.project_directory / "new"
    await sandboxed_harness.run_python(f"open({str(outside_file)!r}, 'w')")
    assert not outside_file.exists()
    code = "import tempfile; open('made', 'w'); print(tempfile.mkstemp()[1], end='')"
    scratch_file = await sandboxed_harness.run_python(code)
    assert (sandboxed_harness.workspace_directory / "made").exists()
    assert scratch_file.startswith("/") and not os.path.lexists(scratch_file)


async def test_standard_library_and_installed_modules_work(sandboxed_harness):
    code = """
import asyncio, multiprocessing, shutil, sqlite3, ssl, subprocess, os, yaml
if __name__ == "__main__":
    asyncio.run(asyncio.sleep(0))
    os.mkdir("a"); shutil.copy(__file__, "a/b"); os.rename("a/b", "c")
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        print(pool.map(abs, [-1]), subprocess.getoutput("python -c 'print(chr(233))'"))
"""
    assert await sandboxed_harness.run_python(code) == "[1] é\n"


async def test_project_that_is_a_venv_is_unreadable(sandboxed_harness):
    venv.create(sandboxed_harness.project_directory, symlinks=True)
    files = [
        sandboxed_harness.write_file(".env", "A=b"),
        sandboxed_harness.write_file("notes.txt", "x"),
    ]
    code = build_read_probe(*files) + "import sys; print(sys.prefix)"
    assert (
        await sandboxed_harness.run_python(code, interpreter="bin/python")
        == f"no no {sandboxed_harness.project_directory}\n"
    )


async def test_the_network_needs_a_request_and_a_grant(sandboxed_harness):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = (
            f"{PROBE_SOURCE}import socket\n"
            f"probe_access(lambda: socket.create_connection({server.getsockname()}))"
        )
        assert await sandboxed_harness.run_python(code) == "no "
        with pytest.raises(StepError, match="--allow network"):
            await sandboxed_harness.run_python(code, sandbox={"network": True})
        sandboxed_harness.run_config = replace(sandboxed_harness.run_config, grants=("network",))
        assert await sandboxed_harness.run_python(code) == "no "
        assert await sandboxed_harness.call_tool("execute_code", code=code) == "no "
        assert await sandboxed_harness.run_python(code, sandbox={"network": True}) == "yes "
        sandboxed_harness.run_config = replace(
            sandboxed_harness.run_config, grants=("tool-network",)
        )
        assert await sandboxed_harness.call_tool("execute_code", code=code) == "yes "


async def test_udp_and_unix_sockets_are_blocked(sandboxed_harness):
    with (
        tempfile.TemporaryDirectory() as directory,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as unix,
    ):
        udp.bind(("127.0.0.1", 0))
        unix.bind(f"{directory}/socket")
        text = await sandboxed_harness.run_python(
            f"{PROBE_SOURCE}from socket import *\n"
            f"probe_access(lambda: socket(type=SOCK_DGRAM).sendto(b'x', {udp.getsockname()}))\n"
            f"probe_access(lambda: socketpair(type=SOCK_DGRAM)[0]"
            f".sendto(b'x', '{directory}/socket'))"
        )
        assert text.endswith(" no ")
        with pytest.raises(BlockingIOError):
            udp.recv(1, socket.MSG_DONTWAIT)


async def test_read_grant_excludes_secret_files(sandboxed_harness):
    names = ["data/a.csv", ".env", ".perdure/runs/run/secrets.json"]
    code = build_read_probe(*(sandboxed_harness.write_file(name, "{}") for name in names))
    code += (
        f"probe_access(lambda: open({str(sandboxed_harness.project_directory / names[0])!r}, 'w'))"
    )
    with pytest.raises(StepError, match=r"--allow read=\."):
        await sandboxed_harness.run_python(code, sandbox={"read": "."})
    sandboxed_harness.run_config = replace(sandboxed_harness.run_config, grants=("read=./",))
    assert await sandboxed_harness.run_python(code, sandbox={"read": "."}) == "yes no no no "


async def test_memory_is_limited(any_sandbox_harness):
    code = "import time; data = b'x' * 200_000_000; time.sleep(600)"
    text = await any_sandbox_harness.run_python(code, sandbox={"memory_mb": 100})
    assert text == f"{CODE_FAILED_MARKER}\nThe script used more than 100 MB of memory."


async def test_more_memory_needs_a_grant(tool_harness):
    with pytest.raises(StepError, match="--allow memory=9000"):
        await tool_harness.run_python("print(1)", sandbox={"memory_mb": 9000})
    tool_harness.run_config = replace(tool_harness.run_config, grants=("memory=10000",))
    assert await tool_harness.run_python("print(1)", sandbox={"memory_mb": 9000}) == "1\n"
    with pytest.raises(ValueError, match="memory=MB"):
        check_grant("memory=lots")


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
async def test_bubblewrap_failure_falls_back_to_landlock_or_rejects_execution(
    tool_harness, monkeypatch
):
    failing_bwrap = tool_harness.write_file(
        "bin/bwrap", "#!/bin/sh\necho 'uid map: Permission denied' >&2; exit 1"
    )
    failing_bwrap.chmod(0o755)
    monkeypatch.setenv("PATH", f"{failing_bwrap.parent}:{os.environ['PATH']}")
    landlock = await backends.detect_sandbox({"PERDURE_SANDBOX": "landlock"})
    assert (await backends.detect_sandbox({})).name == landlock.name

    tool_harness.environment["PERDURE_SANDBOX"] = "bubblewrap"
    for attempt in (
        tool_harness.run_python("print(1)"),
        tool_harness.call_tool("execute_code", code="print(1)"),
    ):
        with pytest.raises(StepError, match=r"uid map: Permission denied.*--no-sandbox"):
            await attempt
    tool_harness.run_config = replace(tool_harness.run_config, sandbox=False)
    assert await tool_harness.run_python("print(1)") == "1\n"
