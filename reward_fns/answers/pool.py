"""A pool of processes that run math-verify.

sympy can compute for ever inside one C call, and math-verify's own limit works on the main thread only, so each check
runs in a process that can be killed. multiprocessing's own would re-import the caller's `__main__`.
"""

import atexit
import contextlib
import os
import subprocess
import sys
import threading
from multiprocessing.connection import Pipe
from typing import Any

from verl_arena.errors import ArenaError

SIZE = min(4, os.cpu_count() or 1)
# The parser's caches grow without bound, so a worker retires after this many checks.
_CHECKS_PER_WORKER = 5000
_PATIENCE = 120.0
# The caller's import path, not the working folder, decides which modules the worker finds.
_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from verl_arena.reward_fns.answers.worker import serve; serve()"


class _Worker:
    """Its stdin is the connection. Its stdout is a lifeline that is never written to."""

    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-c", _BOOT, *map(str, sys.path)]
            self.process: Any = subprocess.Popen(command, stdin=theirs.fileno(), stdout=subprocess.PIPE, bufsize=0)
        self.checks = 0

    def ask(self, gold: str, pred: str, seconds: float) -> bool | None:
        with contextlib.suppress(EOFError, ConnectionError):
            if self.checks or (self.connection.poll(_PATIENCE) and self.connection.recv()):
                self.checks += 1
                self.connection.send((gold, pred, seconds))
                # The kernel ends a worker that has used up its CPU time, so a busy machine cannot cause a time-out.
                return self.connection.recv()
        if not self.checks:
            raise ArenaError("The math checker did not start (its error is above). Try: pip install -U math-verify")
        return None

    def close_pipes(self) -> None:
        self.connection.close()
        self.process.stdout.close()


class _Pool:
    def __init__(self) -> None:
        self.slots = threading.Semaphore(SIZE)
        self.lock = threading.RLock()
        self.workers: set[_Worker] = set()
        self.idle: list[_Worker] = []

    def take(self) -> _Worker:
        with self.lock:
            while self.idle:
                worker = self.idle.pop()
                if worker.process.poll() is None:
                    return worker
                self.retire(worker)
            worker = _Worker()
            self.workers.add(worker)
            return worker

    def retire(self, worker: _Worker) -> None:
        worker.process.kill()
        worker.process.wait()
        with self.lock:
            self.workers.remove(worker)
            worker.close_pipes()


_pool = _Pool()


def check(gold: str, pred: str, seconds: float) -> bool | None:
    """Tell whether math-verify finds the answers equal; None if it ran out of time or crashed.

    `seconds` is the worker's CPU time, so waiting for a worker or for a core does not count.
    """
    with _pool.slots:
        worker = _pool.take()
        verdict = None
        try:
            verdict = worker.ask(gold, pred, seconds)
        finally:
            if verdict is None or worker.checks >= _CHECKS_PER_WORKER:
                _pool.retire(worker)
            else:
                _pool.idle.append(worker)
        return verdict


@atexit.register
def close() -> None:
    """End the idle workers. A later check starts new ones."""
    with _pool.lock:
        while _pool.idle:
            _pool.retire(_pool.idle.pop())


def _disown() -> None:
    # A forked child that kept the pipes could read its parent's replies, and would keep the workers alive.
    global _pool
    for worker in _pool.workers:
        worker.close_pipes()
        worker.process.returncode = 0
    _pool = _Pool()


os.register_at_fork(
    before=lambda: _pool.lock.acquire(), after_in_parent=lambda: _pool.lock.release(), after_in_child=_disown
)
