"""Running an untrusted Python program, wherever the options say."""

import os
import threading

from verl_arena.reward_fns.sandbox.fusion import run_on_server
from verl_arena.reward_fns.sandbox.local import run_locally
from verl_arena.reward_fns.sandbox.options import Options, Run

SERVER_SLOTS = 32

_slots: dict[tuple[str | None, int], threading.Semaphore] = {}


def run_program(program: str, stdin: str, options: Options) -> Run:
    """Raises ArenaError when the sandbox fails, as opposed to the program. Time starts once a slot is free."""
    url = options.sandbox_fusion_url
    size = options.max_concurrent or (SERVER_SLOTS if url else _cores())
    # A model can emit half of a surrogate pair, which no encoder accepts.
    program, stdin = (text.encode(errors="replace").decode() for text in (program, stdin))
    with _slots.setdefault((url, size), threading.Semaphore(size)):
        return run_on_server(url, program, stdin, options) if url else run_locally(program, stdin, options)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
