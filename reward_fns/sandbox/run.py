"""Running an untrusted Python program, wherever the options say."""

import functools
import threading
from typing import Any

from verl_arena.reward_fns.sandbox.apart import LENGTH_DIGITS
from verl_arena.reward_fns.sandbox.fusion import run_on_server
from verl_arena.reward_fns.sandbox.local import run_locally
from verl_arena.reward_fns.sandbox.options import Options, Run
from verl_arena.reward_fns.sandbox.seccomp import MACHINES, apart_filter, sandbox_filter
from verl_arena.utils.machine import usable_cores

SERVER_SLOTS = 32

_slots: dict[tuple[str | None, int], threading.Semaphore] = {}


def run_program(program: str, stdin: str, options: Options, secret: str = "") -> Run:
    """Raises ArenaError when the sandbox fails, as opposed to the program. Time starts once a slot is free.

    A `secret` must be ASCII. It is only for a trusted program that begins with `apart.start_child`, since the sandbox
    then leaves it to that function to forbid new processes.
    """
    secret = secret and f"{len(secret):0{LENGTH_DIGITS}}{secret}"
    url = options.sandbox_fusion_url
    size = options.max_concurrent or (SERVER_SLOTS if url else usable_cores())
    # A model can emit half of a surrogate pair, which no encoder accepts.
    program, stdin = (text.encode(errors="replace").decode() for text in (program, stdin))
    with _slots.setdefault((url, size), threading.Semaphore(size)):
        if url:
            return run_on_server(url, program, secret + stdin, options)
        return run_locally(program, stdin, options, secret)


def confinement(options: Options) -> dict[str, Any]:
    """Return what `apart.start_child` needs to keep its child apart under these options."""
    on_server = options.sandbox_fusion_url is not None
    parent, child = _filters(is_sandboxed=on_server or not options.unsafe_no_sandbox)
    return {"seconds": options.timeout, "on_server": on_server, "parent": parent, "child": child}


@functools.cache
def _filters(is_sandboxed: bool) -> tuple[dict[str, list[bytes]], dict[str, list[bytes]]]:
    """Return the parent's filters and the child's for each kind of machine, since a server's is not known."""
    parent = {machine: [sandbox_filter(machine)] if is_sandboxed else [] for machine in MACHINES}
    child = {machine: [*parent[machine], apart_filter(machine, read_only=is_sandboxed)] for machine in MACHINES}
    return parent, child
