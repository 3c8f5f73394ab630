"""Run a program, and kill every process that it has started once it ends, or once SIGTERM or the parent's death comes.

    python -I -S supervisor.py PARENT_PID PROGRAM [ARG...]

It is a script that imports little, since each episode starts one. It exits as the program did, or with 128 + a signal.
"""

import contextlib
import ctypes
import os
import signal
import sys

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36
_AWAITED = {signal.SIGCHLD, signal.SIGTERM}
_CANNOT_RUN = 127


def main(parent: int, command: list[str]) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    # Orphans then become this process's children, even those that have begun a session of their own.
    _prctl(_SET_CHILD_SUBREAPER, 1)
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGTERM)
    if os.getppid() != parent:
        return 128 + signal.SIGTERM
    program = os.fork()
    if not program:
        _become(command)
    try:
        return _status_of(program)
    finally:
        _kill_descendants()


def _become(command: list[str]) -> None:
    try:
        _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        # A script that signals its own group must not hit the supervisor.
        os.setpgid(0, 0)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.execvp(command[0], command)
    except OSError as error:
        print(f"Cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(_CANNOT_RUN)


def _status_of(program: int) -> int:
    while signal.sigwait(_AWAITED) == signal.SIGCHLD:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == program:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
    return 128 + signal.SIGTERM


def _kill_descendants() -> None:
    """Kill the children, whose own children then become ours, until none is left."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                children = _children()
                for child in children:
                    os.kill(child, signal.SIGKILL)
                for child in children:
                    os.waitpid(child, 0)


def _children() -> list[int]:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as stat:
            # The program's name comes first, in brackets, and then its state and its parent.
            if stat.read().rpartition(b")")[2].split()[1:2] == [b"%d" % os.getpid()]:
                children.append(int(name))
    return children


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
