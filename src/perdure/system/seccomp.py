"""Executes another process's system calls on its behalf. See seccomp_unotify(2); Linux 5.14+."""

import ctypes
import errno
import fcntl
import os
import platform
import struct
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class _Architecture:
    audit_id: int
    syscall_numbers: frozendict[str, int]


_ARCHITECTURES = frozendict(
    x86_64=_Architecture(0xC000003E, frozendict(seccomp=317, socket=41, accept=43, accept4=288)),
    aarch64=_Architecture(0xC00000B7, frozendict(seccomp=277, socket=198, accept=202, accept4=242)),
)
_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_FILTER_FLAG_SPEC_ALLOW = 4  # Before Linux 5.16, a filter otherwise enables slow CPU mitigations.
_FILTER_FLAG_NEW_LISTENER = 8
_BPF_LOAD, _BPF_JUMP_IF_EQUAL, _BPF_RETURN = 0x20, 0x15, 0x06
_SYSCALL_NUMBER_OFFSET, _ARCHITECTURE_OFFSET = 0, 4
_RET_KILL_PROCESS, _RET_USER_NOTIF, _RET_ALLOW = 0x80000000, 0x7FC00000, 0x7FFF0000
_IOCTL_RECV, _IOCTL_SEND = 0xC0502100, 0xC0182101
_IOCTL_ID_VALID, _IOCTL_ADDFD = 0x40082102, 0x40182103
_ADDFD_FLAG_SEND = 2
_INSTRUCTION = struct.Struct("=HBBI")  # sock_filter
_NOTIFICATION = struct.Struct("=QI4xi12x6Q")  # seccomp_notif: id, pid, number, arguments


@dataclass(frozen=True)
class InterceptedSyscall:
    """A blocked system call. Its methods raise `FileNotFoundError` if a signal interrupted it."""

    listener_fd: int
    notification_id: int
    thread_id: int
    name: str
    arguments: tuple[int, ...]

    def write_memory(self, address: int, data: bytes) -> None:
        with Path(f"/proc/{self.thread_id}/mem").open("r+b", buffering=0) as memory:
            # The thread id may have been reused before the file was opened.
            fcntl.ioctl(self.listener_fd, _IOCTL_ID_VALID, struct.pack("=Q", self.notification_id))
            os.pwrite(memory.fileno(), data, address)

    def return_error(self, error_number: int) -> None:
        response = struct.pack("=QqiI", self.notification_id, 0, -error_number, 0)
        fcntl.ioctl(self.listener_fd, _IOCTL_SEND, response)

    def return_descriptor(self, descriptor: int, flags: int) -> int:
        """Return a duplicate of `descriptor` to the caller, and its number there to this process.

        Args:
            descriptor: A file descriptor of this process.
            flags: `O_CLOEXEC` and `O_NONBLOCK` are applied to the duplicate.
        """
        os.set_blocking(descriptor, not flags & os.O_NONBLOCK)
        request = struct.pack(
            "=QIIII", self.notification_id, _ADDFD_FLAG_SEND, descriptor, 0, flags & os.O_CLOEXEC
        )
        return int(fcntl.ioctl(self.listener_fd, _IOCTL_ADDFD, bytearray(request)))


def intercept_syscalls(names: Collection[str]) -> int:
    """Intercept the system calls `names` in the calling thread and in its future children.

    Returns:
        The descriptor for `receive_syscall`. Once it is closed, the calls fail with `ENOSYS`.

    Raises:
        OSError: The platform does not support seccomp notifications, or forbids them.
    """
    architecture = _get_architecture()
    instructions = [
        (_BPF_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_BPF_JUMP_IF_EQUAL, 1, 0, architecture.audit_id),
        (_BPF_RETURN, 0, 0, _RET_KILL_PROCESS),
        (_BPF_LOAD, 0, 0, _SYSCALL_NUMBER_OFFSET),
    ]
    for name in names:
        instructions.append((_BPF_JUMP_IF_EQUAL, 0, 1, architecture.syscall_numbers[name]))
        instructions.append((_BPF_RETURN, 0, 0, _RET_USER_NOTIF))
    instructions.append((_BPF_RETURN, 0, 0, _RET_ALLOW))
    code = ctypes.create_string_buffer(b"".join(_INSTRUCTION.pack(*row) for row in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    flags = _FILTER_FLAG_NEW_LISTENER | _FILTER_FLAG_SPEC_ALLOW
    return call_libc(
        "syscall", architecture.syscall_numbers["seccomp"], _SET_MODE_FILTER, flags, program
    )


def receive_syscall(listener_fd: int) -> InterceptedSyscall:
    """Wait for an intercepted call. Raises `FileNotFoundError` if a signal interrupted it."""
    buffer = bytearray(_NOTIFICATION.size)
    fcntl.ioctl(listener_fd, _IOCTL_RECV, buffer)
    notification_id, thread_id, number, *arguments = _NOTIFICATION.unpack(buffer)
    names = {value: name for name, value in _get_architecture().syscall_numbers.items()}
    return InterceptedSyscall(
        listener_fd, notification_id, thread_id, names[number], tuple(arguments)
    )


def call_libc(function_name: str, *arguments: int | bytes) -> int:
    """Call a variadic C library function. Raises `OSError` if it returns -1."""
    values = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    if (result := ctypes.CDLL(None, use_errno=True)[function_name](*values)) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)


def _get_architecture() -> _Architecture:
    if sys.platform != "linux" or platform.machine() not in _ARCHITECTURES:
        raise OSError(errno.ENOSYS, "seccomp requires Linux on x86-64 or ARM64")
    return _ARCHITECTURES[platform.machine()]
