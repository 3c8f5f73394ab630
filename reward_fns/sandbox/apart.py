"""Splitting a run into a trusted process and a confined child that cannot reach it. This runs in the sandbox.

The child splits off before the trusted process reads the run's secret, so the secret is never in its memory.
"""

import ctypes
import gc
import os
import signal
import struct
import sys
from collections.abc import Callable
from typing import Any, BinaryIO, NoReturn

SECRET_VARIABLE = "SECRET_DESCRIPTOR"
"""Names the descriptor that holds the secret. Without it, the secret comes first on stdin."""
LENGTH_DIGITS = 12
"""The secret begins with its length in bytes."""

_SET_DEATH_SIGNAL, _SET_DUMPABLE, _SET_SECCOMP, _SET_NO_NEW_PRIVILEGES = 1, 4, 22, 38
_SECCOMP_FILTER, _FILTER_STEP_BYTES = 2, 8
_CAPABILITY_VERSION = 0x20080522
# Root may need these two to read its own Python.
_FILE_CAPABILITIES = 0b110


class Child:
    def __init__(self, pid: int, pipes: tuple[BinaryIO, BinaryIO], confinement: dict[str, Any]) -> None:
        self.pipes = pipes
        """The pipe from the child, and the pipe to it."""
        self._pid, self._confinement = pid, confinement

    def require_confined(self) -> None:
        """Close this process to the child, and raise OSError unless the child is confined. Call it before all else."""
        if sys.platform == "linux":
            _prctl(_SET_DUMPABLE, 0)
            _install(self._confinement["parent"])
        report = self.pipes[0].readline().decode()
        if report != "\n":
            raise OSError(report.strip() or "the program's process did not start")

    def restart_clock(self) -> None:
        """Give this process the whole time limit from now on."""
        signal.setitimer(signal.ITIMER_PROF, self._confinement["seconds"])

    def stop(self) -> None:
        """End the child. If it had run out of time, this process ends in the same way."""
        os.kill(self._pid, signal.SIGKILL)
        _, status = os.waitpid(self._pid, 0)
        if os.waitstatus_to_exitcode(status) == -signal.SIGPROF:
            os.kill(os.getpid(), signal.SIGPROF)


def start_child(serve: Callable[[BinaryIO, BinaryIO], NoReturn], confinement: dict[str, Any]) -> Child:
    """Fork a child that calls `serve` with the pipe from this process and the pipe to it.

    `confinement` comes from `run.confinement`.
    """
    # A server puts the program's folder here, which others may be able to write to.
    sys.path[:] = [path for path in sys.path if path not in ("", os.getcwd())]
    server = os.getppid()
    from_parent, to_child = os.pipe()
    from_child, to_parent = os.pipe()
    gc.freeze()  # A collection would make each process copy the other's pages.
    pid = os.fork()
    for descriptor in (from_parent, to_parent) if pid else (from_child, to_child):
        os.close(descriptor)
    if pid:
        pipes = open(from_child, "rb"), open(to_child, "wb")  # noqa: SIM115 (open until the process ends)
        return Child(pid, pipes, confinement)
    try:
        _confine(confinement, server)
        os.write(to_parent, b"\n")
    except Exception as error:
        os.write(to_parent, f"{error}\n".encode())
    else:
        with open(from_parent, "rb") as incoming, open(to_parent, "wb") as outgoing:
            serve(incoming, outgoing)
    finally:
        os._exit(1)


def read_secret() -> bytes:
    descriptor = int(os.environ.get(SECRET_VARIABLE, 0))
    secret = _read(descriptor, int(_read(descriptor, LENGTH_DIGITS)))
    if descriptor:
        os.close(descriptor)
    return secret


def _read(descriptor: int, size: int) -> bytes:
    """Read without a buffer, which would take input that belongs to the program."""
    data = bytearray()
    while len(data) < size and (chunk := os.read(descriptor, size - len(data))):
        data += chunk
    return bytes(data)


def _confine(confinement: dict[str, Any], server: int) -> None:
    if descriptor := os.environ.pop(SECRET_VARIABLE, None):
        os.close(int(descriptor))
    signal.setitimer(signal.ITIMER_PROF, confinement["seconds"])
    if sys.platform != "linux":
        if confinement["on_server"]:
            raise OSError("it needs Linux")
        return
    _drop_capabilities()
    _prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)
    _install(confinement["child"])
    if confinement["on_server"] and _can_read(f"/proc/{server}/mem"):
        raise OSError(
            "a program could read the tests in the server's memory. Run the server as root, as its image does, "
            "or set kernel.yama.ptrace_scope=1 on its machine"
        )


def _can_read(path: str) -> bool:
    try:
        os.close(os.open(path, os.O_RDONLY))
    except OSError:
        return False
    return True


def _drop_capabilities() -> None:
    """Root may inspect any process until it does this. Afterwards it may inspect none that has more capabilities."""
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    held = (ctypes.c_uint32 * 6)()
    _libc("capget", header, held)
    kept = held[0] & _FILE_CAPABILITIES
    _libc("capset", header, (ctypes.c_uint32 * 6)(kept, kept))


def _install(filters: dict[str, list[bytes]]) -> None:
    """Install the seccomp filters for this kind of machine."""
    machine = os.uname().machine
    if machine not in filters:
        raise OSError(f"it needs Linux on {' or '.join(filters)}")
    _prctl(_SET_NO_NEW_PRIVILEGES, 1)
    for steps in filters[machine]:
        buffer = ctypes.create_string_buffer(steps)
        program = struct.pack("HP", len(steps) // _FILTER_STEP_BYTES, ctypes.addressof(buffer))
        _libc("prctl", _SET_SECCOMP, ctypes.c_ulong(_SECCOMP_FILTER), program)


def _prctl(option: int, value: int) -> None:
    _libc("prctl", option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _libc(function: str, *arguments: Any) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        raise OSError(f"{function} failed: {os.strerror(ctypes.get_errno())}")
