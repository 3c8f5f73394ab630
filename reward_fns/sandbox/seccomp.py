"""The system calls that a sandboxed program is refused, as a BPF filter.

RLIMIT_NPROC does not bind root, and RLIMIT_AS counts each process alone. Refusing new processes settles both.
"""

import errno
import struct

MACHINES = ("x86_64", "aarch64")

# Each pair follows the order of MACHINES.
_ARCHITECTURE = (0xC000003E, 0xC00000B7)
_CLONE = (56, 220)
_FORKING = {"fork": (57, None), "vfork": (58, None)}
_INSPECTING = {"ptrace": (101, 117), "process_vm_readv": (310, 270), "process_vm_writev": (311, 271)}
_ESCAPING = {
    # Would escape the supervisor.
    "setsid": (112, 157),
    "unshare": (272, 97),
    # Would take memory or disk that no limit counts.
    "memfd_create": (319, 279),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    "fallocate": (285, 47),
    # Would reach kernel state that no namespace hides.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "bpf": (321, 280),
}
_DISTURBING = {
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "pidfd_send_signal": (424, 424),
    "perf_event_open": (298, 241),
}
_CHANGING_FILES = {
    "creat": (85, None),
    "truncate": (76, 45),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "rmdir": (84, None),
    "link": (86, None),
    "linkat": (265, 37),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "open_by_handle_at": (304, 265),
}
_SOCKET = (41, 198)
_OPEN, _OPENAT, _FCNTL, _IOCTL, _PRLIMIT = (2, None), (257, 56), (72, 25), (16, 29), (302, 261)
# O_WRONLY, O_RDWR, O_CREAT and O_TRUNC.
_WRITING_FLAGS = 0o1103
# F_SETOWN and F_SETOWN_EX, and FIOSETOWN and SIOCSPGRP, have the kernel signal another process.
_OWNER_FCNTLS, _OWNER_IOCTLS = (8, 15), (0x8901, 0x8902)
# From here up are io_uring, clone3 (whose flags a filter cannot read) and x32. On ENOSYS, libc uses older calls.
_FIRST_RECENT = 425
_CLONE_THREAD = 0x10000

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_BITS, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _FIRST_ARGUMENT_AT = 0, 4, 16
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000


def sandbox_filter(machine: str, may_fork: bool = False) -> bytes:
    """Return the filter for everything in a sandbox. With `may_fork`, its processes install the whole one later."""
    column = MACHINES.index(machine)
    steps = _refuse(column, *_INSPECTING.values(), *_ESCAPING.values())
    if not may_fork:
        # Threads stay allowed: contest programs start one to get a larger stack.
        steps += _refuse(column, *_FORKING.values())
        steps += _refuse_by_argument(_CLONE[column], 0, _IF_BITS, _CLONE_THREAD, refuse_if=False)
    return _whole(column, steps)


def apart_filter(machine: str, read_only: bool) -> bytes:
    """Return the filter that keeps a program from the process of its tests.

    With `read_only` it also cannot change a file that the tests import, or ask a server to do so.
    """
    column = MACHINES.index(machine)
    steps = _refuse(column, *_INSPECTING.values(), *_DISTURBING.values())
    steps += _refuse_by_argument(_PRLIMIT[column], 0, _IF_EQUAL, 0, refuse_if=False)
    for numbers, commands in ((_FCNTL, _OWNER_FCNTLS), (_IOCTL, _OWNER_IOCTLS)):
        for command in commands:
            steps += _refuse_by_argument(numbers[column], 1, _IF_EQUAL, command)
    if read_only:
        steps += _refuse(column, *_CHANGING_FILES.values(), _SOCKET)
        steps += _refuse_by_argument(_OPEN[column], 1, _IF_BITS, _WRITING_FLAGS)
        steps += _refuse_by_argument(_OPENAT[column], 2, _IF_BITS, _WRITING_FLAGS)
    return _whole(column, steps)


def _whole(column: int, rules: list[bytes]) -> bytes:
    """Each rule finds the call's number loaded, and leaves it so."""
    steps = [_step(_LOAD, _ARCHITECTURE_AT), _step(_IF_EQUAL, _ARCHITECTURE[column], skip_if_true=1), _fail()]
    steps += [_step(_LOAD, _NUMBER_AT), _step(_IF_AT_LEAST, _FIRST_RECENT, skip_if_false=1), _fail(errno.ENOSYS)]
    return b"".join([*steps, *rules, _step(_RETURN, _ALLOW)])


def _refuse(column: int, *calls: tuple[int, int | None]) -> list[bytes]:
    numbers = [number for call in calls if (number := call[column]) is not None]
    return [step for number in numbers for step in (_step(_IF_EQUAL, number, skip_if_false=1), _fail())]


def _refuse_by_argument(number: int | None, index: int, test: int, value: int, refuse_if: bool = True) -> list[bytes]:
    if number is None:
        return []
    return [
        _step(_IF_EQUAL, number, skip_if_false=4),
        _step(_LOAD, _FIRST_ARGUMENT_AT + 8 * index),
        _step(test, value, skip_if_true=not refuse_if, skip_if_false=refuse_if),
        _fail(),
        _step(_LOAD, _NUMBER_AT),
    ]


def _fail(code: int = errno.EPERM) -> bytes:
    return _step(_RETURN, _FAIL_WITH | code)


def _step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", operation, skip_if_true, skip_if_false, value)
