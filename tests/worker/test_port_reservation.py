"""Another user cannot bind the embedded server's ports, or impersonate it to a client."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

import perdure
from perdure.errors import UnavailableError
from perdure.worker.embedded.port_reservation import reserve_port_exclusively
from perdure.worker.embedded.server import EmbeddedServer
from perdure.worker.embedded.supervisor import ServerFiles
from support.project import wait_until

requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="changing the user id requires root")

LISTENER_SCRIPT = """
import contextlib, itertools, json, os, socket, sys
os.setuid(65534)
listeners = {}
for port, reuse_port in itertools.product(map(int, sys.argv[1:]), (True, False)):
    with contextlib.suppress(OSError):
        listeners[port] = socket.create_server(("127.0.0.1", port), reuse_port=reuse_port)
print(json.dumps(list(listeners)), flush=True)
sys.stdin.read()
"""


@contextmanager
def listen_as_other_user(ports):
    """Yield the subset of `ports` on which a child process with uid 65534 could listen."""
    command = [sys.executable, "-c", LISTENER_SCRIPT, *map(str, ports)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield json.loads(process.stdout.readline())


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@requires_root
async def test_a_client_keeps_the_ports_reserved_after_the_supervisor_is_killed(isolated_project):
    files = ServerFiles(isolated_project.directory / ".perdure/temporal")
    async with perdure.connect() as client:
        await client.get_codec_port()
        ports = files.read_ports()
        # No `await` in this block, so the client cannot restart the supervisor.
        assert isolated_project.kill_processes("worker.keeper")
        isolated_project.kill_processes("start-dev")
        with listen_as_other_user(ports) as bound_ports:
            assert bound_ports == []
        files.ready_marker.unlink()
        await wait_until(files.is_ready)
        assert files.read_ports() == ports


@requires_root
async def test_the_supervisor_replaces_a_bound_port_and_reserves_the_rest(isolated_project):
    async with perdure.connect() as client:
        home = client._session.worker_pool.home
    home.create()
    server, saved_port = EmbeddedServer(home, print), find_free_port()
    server.files.directory.mkdir(exist_ok=True)
    server.files.ports_file.write_text(json.dumps([0, 0, saved_port, 0]))
    with listen_as_other_user([saved_port]) as bound_ports:
        assert bound_ports == [saved_port]
        async with server.keep_running():
            ports = await server.wait_for_ports()
            assert saved_port not in ports
            with listen_as_other_user(ports) as bound_ports:
                assert bound_ports == []


@requires_root
async def test_a_client_refuses_a_port_of_another_user(isolated_project):
    files = ServerFiles(isolated_project.directory / ".perdure/temporal")
    async with perdure.connect() as first_client, perdure.connect() as second_client:
        await first_client.get_codec_port()
        with listen_as_other_user([find_free_port()]) as bound_ports:
            files.ports_file.write_text(json.dumps(bound_ports + files.read_ports()[1:]))
            with pytest.raises(UnavailableError, match="another user may have bound"):
                await asyncio.wait_for(second_client.get_codec_port(), 60)


def test_two_supervisors_cannot_reserve_one_port():
    port = find_free_port()
    with reserve_port_exclusively(port), ExitStack() as stack, pytest.raises(OSError):
        stack.enter_context(reserve_port_exclusively(port))
