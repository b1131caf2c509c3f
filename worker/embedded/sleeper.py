"""The process that starts a project's worker when a timer is due or the last worker was killed.

Run as `python -I -S sleeper.py LOCK_FILE LISTENER_FD WAKE_AT COMMAND...`. To stay small, it
imports nothing but the standard library. Standard input has a token on its first line, and then
the forwarded environments, which stay in memory and are sent to any worker that has the token.
"""

# ruff: noqa: PTH110, PTH120, PTH123 -- Importing pathlib would add to the idle memory.
import fcntl
import os
import select
import socket
import sys
import time
from contextlib import suppress
lazy import subprocess

# Also bounds the delay after a system suspend, during which timeouts do not advance.
_POLL_INTERVAL_SECONDS = 5
_MAX_RETRY_DELAY_SECONDS = 600
_REQUEST_TIMEOUT_SECONDS = 1


def _has_worker(pool_directory: str) -> bool:
    for entry in os.scandir(pool_directory):
        if entry.name.endswith(".worker"):
            with suppress(FileNotFoundError), open(entry, "rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return True
    return False


def _send_environments(listener: socket.socket, token: bytes, environments: bytes) -> None:
    # A worker whose request fails logs that itself.
    with suppress(OSError), listener.accept()[0] as connection:
        connection.settimeout(_REQUEST_TIMEOUT_SECONDS)
        if connection.recv(len(token)) == token:
            connection.sendall(environments)


def main() -> None:
    """Run `COMMAND` whenever `WAKE_AT` has passed and no worker runs, while `LOCK_FILE` exists."""
    lock_path, listener_fd, wake_at_text, *command = sys.argv[1:]
    token, _, environments = sys.stdin.buffer.read().partition(b"\n")
    listener = socket.socket(fileno=int(listener_fd))
    listener.setblocking(False)
    wake_at, retry_delay_seconds = float(wake_at_text), _POLL_INTERVAL_SECONDS
    had_worker = False
    while os.path.exists(lock_path):
        if time.time() >= wake_at:
            has_worker = _has_worker(os.path.dirname(lock_path))
            # After a worker exits, wait one interval, so that a restarted `serve` can register.
            if not (has_worker or had_worker):
                subprocess.Popen(command, stdin=subprocess.DEVNULL)
                retry_delay_seconds = min(retry_delay_seconds * 2, _MAX_RETRY_DELAY_SECONDS)
            had_worker = has_worker
            wake_at = time.time() + retry_delay_seconds
        timeout_seconds = max(0, min(wake_at - time.time(), _POLL_INTERVAL_SECONDS))
        if select.select([listener], [], [], timeout_seconds)[0]:
            _send_environments(listener, token, environments)


if __name__ == "__main__":
    main()
