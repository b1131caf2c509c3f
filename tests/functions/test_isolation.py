"""User functions run in pooled subprocesses."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from perdure.errors import StepError
from perdure.functions import isolation, process_pool
from perdure.functions.invocation import UserFunctionError, call_user_function
from perdure.functions.isolation import FunctionTimeoutError, load_isolated_catalog
from support.project import wait_until

pytestmark = pytest.mark.integration

TOOLS = """
import asyncio, ctypes, os, signal, subprocess, sys, time
from pathlib import Path

DIRECTORY = Path(__file__).parents[2]
call_count = 0

def get_pid(): return os.getpid()
def count_calls():
    global call_count
    call_count += 1
    return call_count
async def get_loop_id(): return id(asyncio.get_running_loop())
def repeat_text(text): return text * 2

def exit_process(): os._exit(3)
def kill_process(): os.kill(os.getpid(), signal.SIGKILL)

async def raise_cancelled_error(): raise asyncio.CancelledError
async def raise_keyboard_interrupt(): raise KeyboardInterrupt
async def raise_system_exit(): sys.exit(2)
async def cancel_own_task():
    asyncio.current_task().cancel()
    await asyncio.sleep(600)
def raise_local_error():
    class LocalError(Exception): ...
    raise LocalError("detail")

def block_interpreter():
    child = subprocess.Popen(["sleep", "600"])
    (DIRECTORY / "pids.tmp").write_text(f"{os.getpid()} {child.pid}")
    (DIRECTORY / "pids.tmp").rename(DIRECTORY / "pids")
    ctypes.PyDLL(None).sleep(600)  # Holds the GIL.
def wait_for_file(name):
    (DIRECTORY / f"{name}.waiting").touch()
    while not (DIRECTORY / name).exists():
        time.sleep(0.01)
    return "found"

log = (DIRECTORY / "log").open("a")
def write_log(): log.write("buffered")
"""


@pytest.fixture
def tools_file(tmp_path):
    path = tmp_path / "functions/function_calling/sample.py"
    path.parent.mkdir(parents=True)
    path.write_text(TOOLS)
    return path


@pytest.fixture
def call_tool(tmp_path, tools_file):
    async def call_tool(tool_name, timeout_seconds=120, **arguments):
        catalog = await load_isolated_catalog(tmp_path / "functions", {}, tmp_path, "run")
        tool = catalog.tools[tool_name]
        return (await tool.call(arguments, None, timeout_seconds=timeout_seconds)).text

    return call_tool


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


async def read_pids(directory):
    await wait_until((directory / "pids").exists)
    return (directory / "pids").read_text().split()


async def test_sequential_calls_share_a_process_until_the_file_is_edited(call_tool, tools_file):
    assert await call_tool("get_pid") != str(os.getpid())
    assert [await call_tool("count_calls") for _ in range(3)] == ["1", "2", "3"]
    assert await call_tool("get_loop_id") == await call_tool("get_loop_id")
    tools_file.write_text(TOOLS.replace("call_count = 0", "call_count = 10"))
    assert await call_tool("count_calls") == "11"


async def test_sequential_calls_keep_their_state_after_concurrent_calls(call_tool, tmp_path):
    assert await call_tool("count_calls") == "1"
    calls = {}
    for name in ("first", "second"):
        calls[name] = asyncio.create_task(call_tool("wait_for_file", name=name))
        await wait_until((tmp_path / f"{name}.waiting").exists)
    for name, call in calls.items():
        (tmp_path / name).touch()
        await call
    assert await call_tool("count_calls") == "2"


async def test_messages_may_exceed_the_socket_buffer(call_tool):
    assert await call_tool("repeat_text", text="é" * 2_000_000) == "é" * 4_000_000


@pytest.mark.parametrize(
    ("name", "expected"),
    [("exit_process", "exited with code 3"), ("kill_process", "was killed by signal 9")],
)
async def test_a_crash_fails_only_its_own_call(call_tool, tmp_path, name, expected):
    concurrent_call = asyncio.create_task(call_tool("wait_for_file", name="ready"))
    await wait_until((tmp_path / "ready.waiting").exists)
    with pytest.raises(StepError, match=f"'{name}' in sample.py crashed: its process {expected}"):
        await call_tool(name)
    (tmp_path / "ready").touch()
    assert await concurrent_call == "found"


async def test_a_crash_during_import_is_a_step_error(call_tool, tools_file):
    tools_file.write_text("import os\nos._exit(4)")
    with pytest.raises(StepError, match=r"import of the functions directory crashed: .* code 4"):
        await call_tool("get_pid")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("raise_cancelled_error", "CancelledError"),
        ("raise_keyboard_interrupt", "KeyboardInterrupt"),
        ("raise_system_exit", r"exit\(2\)"),
        ("cancel_own_task", "CancelledError"),
        ("raise_local_error", "LocalError: detail"),
    ],
)
async def test_any_exception_is_a_failure_that_keeps_the_process(call_tool, name, expected):
    pid = await call_tool("get_pid")
    with pytest.raises(UserFunctionError, match=expected):
        await call_tool(name)
    assert await call_tool("get_pid") == pid


async def test_cancelled_error_from_code_in_the_worker_is_a_failure():
    async def raise_cancelled_error():
        raise asyncio.CancelledError

    with pytest.raises(RuntimeError, match="raised CancelledError"):
        await call_user_function(raise_cancelled_error)


async def test_a_timeout_kills_the_process(call_tool):
    pid = await call_tool("get_pid")
    with pytest.raises(FunctionTimeoutError, match=r"wait_for_file did not finish within 0\.2 s"):
        await call_tool("wait_for_file", timeout_seconds=0.2, name="absent")
    assert not is_running(pid)


async def test_the_timeout_excludes_the_import(call_tool, tools_file, tmp_path):
    tools_file.write_text(TOOLS + "if (DIRECTORY / 'slow').exists(): time.sleep(3)")
    with pytest.raises(StepError, match="crashed"):
        await call_tool("exit_process")
    (tmp_path / "slow").touch()
    assert await call_tool("count_calls", timeout_seconds=2.5) == "1"


async def test_an_import_error_names_its_line(call_tool, tools_file):
    tools_file.write_text("\nimport absent_module")
    with pytest.raises(StepError, match=r"sample\.py:2: cannot be imported"):
        await call_tool("get_pid")


async def test_cancellation_kills_the_process_group(call_tool, tmp_path):
    call = asyncio.create_task(call_tool("block_interpreter"))
    pids = await read_pids(tmp_path)
    call.cancel()
    await asyncio.wait([call])
    assert call.cancelled()
    await wait_until(lambda: not any(map(is_running, pids)))


async def test_processes_exit_when_their_worker_is_killed(tmp_path, tools_file):
    script = """
import asyncio, pathlib
from perdure.functions.isolation import load_isolated_catalog
async def call_tool(root):
    catalog = await load_isolated_catalog(root / "functions", {}, root, "run")
    await catalog.tools["block_interpreter"].call({}, None)
asyncio.run(call_tool(pathlib.Path.cwd()))
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as worker:
        try:
            await read_pids(tmp_path)
            descendants = psutil.Process(worker.pid).children(recursive=True)
        finally:
            worker.kill()
    assert len(descendants) == 3  # The fork server, the function process and `sleep`.
    await wait_until(lambda: not any(is_running(process.pid) for process in descendants))


@pytest.mark.parametrize("kills_fork_server", [False, True])
async def test_a_killed_idle_process_is_replaced(call_tool, kills_fork_server):
    process = psutil.Process(int(await call_tool("get_pid")))
    (process.parent() if kills_fork_server else process).kill()
    await wait_until(isolation._pool._idle_processes[-1].has_exited)
    assert await call_tool("get_pid") != str(process.pid)
    await wait_until(lambda: not is_running(process.pid))


async def test_an_evicted_process_exits_normally(call_tool, tmp_path, monkeypatch):
    pid = await call_tool("get_pid")
    await call_tool("write_log")
    monkeypatch.setattr(process_pool, "_IDLE_TIMEOUT_SECONDS", -1)
    isolation._pool._evict_expired()
    await wait_until(lambda: not is_running(pid))
    assert (tmp_path / "log").read_text() == "buffered"
