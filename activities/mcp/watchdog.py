"""`python watchdog.py WORKER_PID COMMAND…` runs an MCP server, and kills it if the worker exits.

This script is the process group leader, so its signals also reach the server's descendants.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress

_POLL_INTERVAL_SECONDS = 0.2
_GRACE_SECONDS = 1


def supervise_server(worker_pid: int, command: list[str]) -> None:
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Close this process's copies of the pipes, so that the worker gets EOF from the server.
    os.close(0)
    os.close(1)
    while server.poll() is None and os.getppid() == worker_pid:
        with suppress(subprocess.TimeoutExpired):
            server.wait(_POLL_INTERVAL_SECONDS)
    os.killpg(os.getpid(), signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        server.wait(_GRACE_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    supervise_server(int(sys.argv[1]), sys.argv[2:])
