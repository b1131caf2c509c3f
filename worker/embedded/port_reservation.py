"""Keeps other users from binding the embedded server's ports while nothing listens on them.

A reservation is a socket that is bound with `SO_REUSEPORT` and does not listen. Linux then lets
only the same user bind the port. The supervisor and each client hold their own reservations, so a
client that reconnects can reach only its own user's server, even if the supervisor was killed.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def reserve_ports(*ports: int) -> Iterator[None]:
    """Reserve `ports` on 127.0.0.1 for this user until the context exits.

    Raises:
        OSError: A port is bound by another user, or without `SO_REUSEPORT`.
    """
    with ExitStack() as stack:
        for port in ports:
            reservation = stack.enter_context(socket.socket())
            # `SO_REUSEADDR` must stay unset, because it would let any user bind the port.
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            reservation.bind(("127.0.0.1", port))
        yield


@contextmanager
def reserve_port_exclusively(port: int) -> Iterator[None]:
    """Reserve `port`, and lock it so that the supervisor of another home cannot share it.

    Raises:
        OSError: Another supervisor holds the lock, or `reserve_ports` failed.
    """
    with socket.socket(socket.AF_UNIX) as lock:
        lock.bind(f"\0perdure-{os.geteuid()}-{port}")
        with reserve_ports(port):
            yield
