"""The pool of function processes. All event loops of a worker or a simulation share it."""

import asyncio
import atexit
import logging
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from bisect import insort
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perdure.errors import StepError
from perdure.functions.catalog import CatalogSource
from perdure.functions.protocol import (
    CallRequest,
    DescribeRequest,
    ProcessResponse,
    ProcessSettings,
    receive_message,
    send_message,
)

_logger = logging.getLogger(__name__)
IMPORT_TIMEOUT_SECONDS = 600
_IDLE_TIMEOUT_SECONDS = 900
_SURPLUS_IDLE_TIMEOUT_SECONDS = 30
"""Applies to all but the process that the next call from the same functions directory would use."""
_EVICTION_INTERVAL_SECONDS = 15
_EXIT_TIMEOUT_SECONDS = 5
_SHUTDOWN_DELAY_SECONDS = 2


class FunctionCrashError(StepError):
    """A function process exited during a request."""


@dataclass(eq=False)
class _FunctionProcess:
    settings: ProcessSettings
    call_socket: socket.socket
    status_socket: socket.socket
    started_at: float = field(default_factory=time.monotonic)
    idle_since: float | None = None
    """None until the process has answered a request."""

    def has_exited(self) -> bool:
        poller = select.poll()
        poller.register(self.status_socket, select.POLLIN)
        return bool(poller.poll(0))

    async def exchange_messages(self, request: object, timeout_seconds: float) -> ProcessResponse:
        async with asyncio.timeout(timeout_seconds):
            await send_message(self.call_socket, request)
            response: ProcessResponse = await receive_message(self.call_socket)
        return response

    async def import_functions(self) -> None:
        try:
            response = await self.exchange_messages(self.settings, IMPORT_TIMEOUT_SECONDS)
        except TimeoutError:
            raise StepError(
                f"importing the functions directory took over {IMPORT_TIMEOUT_SECONDS} seconds"
            ) from None
        if response.error:
            raise response.error

    async def stop(self, *, kill: bool) -> int | None:
        """Wait for the exit, and return the exit code, or None if the fork server reports none."""
        try:
            if kill:
                self.status_socket.send(b"k")
            async with asyncio.timeout(_EXIT_TIMEOUT_SECONDS):
                status = await asyncio.get_running_loop().sock_recv(self.status_socket, 16)
            return int(status) if status else None
        except OSError as error:
            _logger.info("Cannot read the exit code of a function process: %r", error)
            return None
        finally:
            self.close()

    def close(self) -> None:
        self.call_socket.close()
        self.status_socket.close()


class FunctionProcessPool:
    """Gives each request a process of its own.

    The oldest idle process is reused first, so that sequential calls see the same module state.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle_processes: list[_FunctionProcess] = []
        self._eviction_timer: threading.Timer | None = None
        self._server: subprocess.Popen[bytes] | None = None
        self._control_socket: socket.socket | None = None
        atexit.register(self.close)

    async def run_request(
        self,
        source: CatalogSource,
        request: CallRequest | DescribeRequest,
        subject: str,
        timeout_seconds: float,
    ) -> Any:
        """Return the result of `request`. Cancellation kills the process and waits for its exit.

        Args:
            source: The functions that the process must have imported.
            request: The request to send.
            subject: Names the code in the error message, such as `the function 'send'`.
            timeout_seconds: Excludes the time in which a new process imports the functions.

        Raises:
            TimeoutError: The timeout expired, and the process was killed.
            StepError: The import failed, or the process exited. An error in its response is
                raised unchanged.
        """
        settings = ProcessSettings(
            source, str(Path.cwd()), tuple(sys.path), tuple(os.environ.items())
        )
        process = self._take_idle_process(settings) or self._start_process(settings)
        try:
            if process.idle_since is None:
                await process.import_functions()
            response = await process.exchange_messages(request, timeout_seconds)
        except ConnectionError:
            exit_code = await process.stop(kill=False)
            if exit_code in (None, -signal.SIGTERM):
                # A service manager signals all processes at once. If the worker is stopping too,
                # it cancels this call during the delay, and the next worker retries it.
                await asyncio.sleep(_SHUTDOWN_DELAY_SECONDS)
            raise FunctionCrashError(
                f"{subject} crashed: its process {_describe_exit(exit_code)}"
            ) from None
        except BaseException:
            await process.stop(kill=True)
            raise
        self._release_process(process)
        if response.error:
            raise response.error
        return response.value

    def close(self) -> None:
        """Stop the idle processes and the fork server. A later request starts a new server."""
        with self._lock:
            while self._idle_processes:
                self._idle_processes.pop().close()
            self._stop_server()

    def _take_idle_process(self, settings: ProcessSettings) -> _FunctionProcess | None:
        with self._lock:
            for process in self._idle_processes.copy():
                if process.settings == settings:
                    self._idle_processes.remove(process)
                    if not process.has_exited():
                        return process
                    process.close()
        return None

    def _release_process(self, process: _FunctionProcess) -> None:
        with self._lock:
            process.idle_since = time.monotonic()
            insort(self._idle_processes, process, key=lambda idle: idle.started_at)
            self._schedule_eviction()

    def _schedule_eviction(self) -> None:
        if self._idle_processes and not self._eviction_timer:
            self._eviction_timer = threading.Timer(_EVICTION_INTERVAL_SECONDS, self._evict_expired)
            self._eviction_timer.daemon = True
            self._eviction_timer.start()

    def _evict_expired(self) -> None:
        with self._lock:
            processes = self._idle_processes.copy()
            latest_settings = {
                process.settings.source.root: process.settings
                for process in sorted(processes, key=lambda idle: idle.idle_since or 0)
            }
            for process in processes:
                root = process.settings.source.root
                timeout = _SURPLUS_IDLE_TIMEOUT_SECONDS
                if latest_settings.get(root) == process.settings:
                    del latest_settings[root]
                    timeout = _IDLE_TIMEOUT_SECONDS
                if time.monotonic() - (process.idle_since or 0) > timeout:
                    self._idle_processes.remove(process)
                    process.close()
            self._eviction_timer = None
            self._schedule_eviction()

    def _start_process(self, settings: ProcessSettings) -> _FunctionProcess:
        call_socket, remote_call_socket = socket.socketpair()
        status_socket, remote_status_socket = socket.socketpair()
        with self._lock, remote_call_socket, remote_status_socket:
            descriptors = [remote_call_socket.fileno(), remote_status_socket.fileno()]
            try:
                socket.send_fds(self._control_socket or self._start_server(), [b"f"], descriptors)
            except ConnectionError:
                _logger.warning("The fork server of the function processes exited; restarting it")
                self._stop_server()
                socket.send_fds(self._start_server(), [b"f"], descriptors)
        call_socket.setblocking(False)
        status_socket.setblocking(False)
        return _FunctionProcess(settings, call_socket, status_socket)

    def _stop_server(self) -> None:
        if self._server and self._control_socket:
            self._control_socket.close()
            with suppress(subprocess.TimeoutExpired):  # It exits after its last process.
                self._server.wait(0.2)
            self._server = self._control_socket = None

    def _start_server(self) -> socket.socket:
        """Start the fork server, and return its control socket."""
        self._control_socket, remote_socket = socket.socketpair()
        import_paths = os.pathsep.join(str(Path(path).absolute()) for path in sys.path)
        with remote_socket:
            descriptor = remote_socket.fileno()
            self._server = subprocess.Popen(
                [sys.executable, "-P", "-m", "perdure.functions.fork_server", str(descriptor)],
                stdin=subprocess.DEVNULL,
                pass_fds=[descriptor],
                cwd="/",
                env={**os.environ, "PYTHONPATH": import_paths},
                start_new_session=True,  # Ctrl+C in a terminal must reach only the worker.
            )
        return self._control_socket


def _describe_exit(exit_code: int | None) -> str:
    if exit_code is None:
        return "ended without an exit code"
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    hint = ", possibly because memory ran out" if exit_code == -signal.SIGKILL else ""
    return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)}){hint}"
