"""The system calls that a sandboxed program is refused, as a BPF filter.

RLIMIT_NPROC does not bind root, and RLIMIT_AS counts each process alone. Refusing new processes settles both.
"""

import errno
import struct

MACHINES = ("x86_64", "aarch64")

# Each pair follows the order of MACHINES.
_ARCHITECTURE = (0xC000003E, 0xC00000B7)
_CLONE = (56, 220)
_REFUSED = {
    "fork": (57, None),
    "vfork": (58, None),
    # Would escape the supervisor.
    "setsid": (112, 157),
    "ptrace": (101, 117),
    "process_vm_writev": (311, 271),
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
# From here up are io_uring, clone3 (whose flags a filter cannot read) and x32. On ENOSYS, libc uses older calls.
_FIRST_RECENT = 425
_CLONE_THREAD = 0x10000

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_BITS, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _FIRST_ARGUMENT_AT = 0, 4, 16
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000


def seccomp_filter(machine: str) -> bytes:
    column = MACHINES.index(machine)
    allow, refuse = _step(_RETURN, _ALLOW), _step(_RETURN, _FAIL_WITH | errno.EPERM)
    steps = [_step(_LOAD, _ARCHITECTURE_AT), _step(_IF_EQUAL, _ARCHITECTURE[column], skip_if_true=1), refuse]
    steps += [_step(_LOAD, _NUMBER_AT), _step(_IF_AT_LEAST, _FIRST_RECENT, skip_if_false=1)]
    steps += [_step(_RETURN, _FAIL_WITH | errno.ENOSYS)]
    for numbers in _REFUSED.values():
        if (number := numbers[column]) is not None:
            steps += [_step(_IF_EQUAL, number, skip_if_false=1), refuse]
    # Threads stay allowed: contest programs start one to get a larger stack.
    steps += [_step(_IF_EQUAL, _CLONE[column], skip_if_true=1), allow, _step(_LOAD, _FIRST_ARGUMENT_AT)]
    steps += [_step(_IF_BITS, _CLONE_THREAD, skip_if_true=1), refuse, allow]
    return b"".join(steps)


def _step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", operation, skip_if_true, skip_if_false, value)
