import asyncio
import sys

import psutil
import pytest

from support import mcp_server
from support.graphs import agent, chain, human
from support.model import ModelReply
from support.project import wait_until, wait_until_sync

pytestmark = pytest.mark.integration

SERVER = {"command": sys.executable, "args": [mcp_server.__file__]}


def build_mcp_agent(node_id):
    return agent(node_id, tooling=[{"type": "mcp_local", "prefix": "s", "config": SERVER}])


@pytest.fixture
def server_pids(model):
    """Script each agent to call `get_pid`, and collect the results."""
    server_pids = []

    def build_reply(call):
        server_pids.extend(map(int, call.results))
        return "done" if call.results else ModelReply(calls=[("s_get_pid", {})])

    model.reply = build_reply
    return server_pids


async def test_nodes_share_one_server_that_exits_with_the_run(run_graph, server_pids):
    _, state = await run_graph(chain(build_mcp_agent("A"), build_mcp_agent("B")))
    assert state.status == "completed"
    assert server_pids == [server_pids[0]] * 2
    await wait_until(lambda: not psutil.pid_exists(server_pids[0]))


async def test_server_survives_a_short_wait_and_exits_on_cancel(run_graph, server_pids):
    run, state = await run_graph(chain(build_mcp_agent("A"), human("H")))
    await asyncio.sleep(1.5)  # The duration of the wait is the input.
    assert (state.status, psutil.pid_exists(server_pids[0])) == ("waiting", True)
    await run.cancel()
    await wait_until(lambda: not psutil.pid_exists(server_pids[0]))


def test_server_exits_when_its_worker_receives_sigterm(project, shared_server, server_pids):
    environment = {"TEMPORAL_ADDRESS": shared_server[1], "PERDURE_TASK_QUEUE": "mcp-stop"}
    worker = project.spawn_command("worker", env=environment)
    graph_file = project.write_file(chain(build_mcp_agent("A"), human("H")))
    assert (
        project.run_json_command("run", graph_file, "--task", "t", env=environment)["status"]
        == "waiting"
    )
    worker.terminate()
    assert worker.wait() == 0
    assert "Traceback" not in worker.stderr.read()
    wait_until_sync(lambda: not psutil.pid_exists(server_pids[0]))
