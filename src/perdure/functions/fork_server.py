"""`python -m perdure.functions.fork_server FD` forks and supervises a worker's function processes.

It has imported Perdure but no user code, so a fork is fast and safe. For each process, the worker
sends two sockets over the socket FD:

- The call socket, which the function process serves.
- The status socket, on which this server writes the exit code. Any byte from the worker kills the
  process. End of file, as after the worker's death, terminates it.

Each process leads a process group, so a signal also reaches the programs that it started.
"""

import gc
import os
import selectors
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

from perdure.functions.process_main import serve_calls

_TERMINATION_GRACE_SECONDS = 1


class ForkServer:
    """The single-threaded event loop of the fork server."""

    def __init__(self, control_socket: socket.socket) -> None:
        self._control_socket = control_socket
        self._status_sockets: dict[int, socket.socket] = {}
        self._kill_deadlines: dict[int, float] = {}
        self._selector = selectors.PollSelector()
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._liveness_reader, self._liveness_writer = os.pipe()

    def serve(self) -> socket.socket | None:
        """Return the call socket in a forked process, and None once the server has finished."""
        self._wakeup_writer.setblocking(False)
        signal.set_wakeup_fd(self._wakeup_writer.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._selector.register(self._control_socket, selectors.EVENT_READ)
        self._selector.register(self._wakeup_reader, selectors.EVENT_READ)
        is_accepting = True
        while is_accepting or self._status_sockets:
            for key, _ in self._selector.select(0.1 if self._kill_deadlines else None):
                if key.fileobj is self._wakeup_reader:
                    self._wakeup_reader.recv(4096)
                elif key.fileobj is not self._control_socket:
                    self._stop_process(key.data)
                elif not (descriptors := socket.recv_fds(self._control_socket, 1, 2)[1]):
                    self._selector.unregister(self._control_socket)
                    is_accepting = False
                elif call_socket := self._fork_process(descriptors):
                    return call_socket
            self._reap_processes()
        return None

    def _fork_process(self, descriptors: list[int]) -> socket.socket | None:
        call_socket, status_socket = (socket.socket(fileno=number) for number in descriptors)
        try:
            pid = os.fork()
        except OSError as error:  # The worker reads end of file, and fails only this call.
            print(f"Cannot fork a function process: {error}", file=sys.stderr)
            call_socket.close()
            status_socket.close()
            return None
        with suppress(OSError):  # Both processes set the group, as either may run first.
            os.setpgid(pid, pid)
        if pid == 0:
            status_socket.close()
            call_socket.set_inheritable(False)
            self._detach_from_server()
            return call_socket
        call_socket.close()
        self._status_sockets[pid] = status_socket
        self._selector.register(status_socket, selectors.EVENT_READ, pid)
        return None

    def _detach_from_server(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.close(self._liveness_writer)
        server_sockets = (self._control_socket, self._wakeup_reader, self._wakeup_writer)
        for inherited_socket in (*server_sockets, *self._status_sockets.values()):
            inherited_socket.close()
        threading.Thread(target=self._exit_with_server, daemon=True).start()

    def _exit_with_server(self) -> None:
        os.read(self._liveness_reader, 1)
        _signal_process_group(os.getpid(), signal.SIGKILL)

    def _stop_process(self, pid: int) -> None:
        status_socket = self._status_sockets[pid]
        self._selector.unregister(status_socket)
        is_kill_requested = bool(status_socket.recv(1))
        _signal_process_group(pid, signal.SIGKILL if is_kill_requested else signal.SIGTERM)
        self._kill_deadlines[pid] = time.monotonic() + _TERMINATION_GRACE_SECONDS

    def _reap_processes(self) -> None:
        for pid, deadline in self._kill_deadlines.items():
            if time.monotonic() > deadline:
                _signal_process_group(pid, signal.SIGKILL)
        while self._status_sockets:
            pid, wait_status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            _signal_process_group(pid, signal.SIGKILL)
            with self._status_sockets.pop(pid) as status_socket:
                if self._kill_deadlines.pop(pid, None) is None:
                    self._selector.unregister(status_socket)
                with suppress(ConnectionError):  # The worker has closed its end.
                    status_socket.sendall(b"%d" % os.waitstatus_to_exitcode(wait_status))


def _signal_process_group(pid: int, signal_number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):  # The group has no running member.
        os.killpg(pid, signal_number)


if __name__ == "__main__":
    gc.freeze()  # Garbage collection in a forked process would copy the shared pages.
    if forked_call_socket := ForkServer(socket.socket(fileno=int(sys.argv[1]))).serve():
        with forked_call_socket:
            serve_calls(forked_call_socket)
