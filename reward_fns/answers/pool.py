"""A pool of processes that run math-verify.

sympy can compute for ever inside one C call, and math-verify's own limit works on the main thread only, so each check
runs in a process that can be killed. multiprocessing is avoided because it re-imports the caller's `__main__`.
"""

import atexit
import json
import os
import select
import subprocess
import sys
import threading

from verl_arena.errors import ArenaError

SIZE = min(4, os.cpu_count() or 1)
# The parser's caches grow without bound, so a worker retires after this many checks.
_CHECKS_PER_WORKER = 5000
_PATIENCE = 120.0
# The caller's import path, not the working folder, decides which modules the worker finds.
_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from verl_arena.reward_fns.answers.worker import serve; serve(%d)"


class _Worker:
    def __init__(self) -> None:
        watched, self.lifeline = os.pipe()
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _BOOT % watched, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                pass_fds=[watched],
            )
        except OSError:
            os.close(self.lifeline)
            raise
        finally:
            os.close(watched)
        assert self.process.stdin and self.process.stdout
        self.requests, self.replies = self.process.stdin, self.process.stdout
        self.checks = 0

    def reply(self, seconds: float | None = None) -> bytes:
        """Return one byte, or none if the worker has ended or stays silent for that long."""
        # poll, since select refuses the high descriptors of a busy process.
        poller = select.poll()
        poller.register(self.replies, select.POLLIN)
        return self.replies.read(1) if poller.poll(seconds and seconds * 1000) else b""

    def ask(self, gold: str, pred: str, seconds: float) -> bool | None:
        if not self.checks and not self.reply(_PATIENCE):
            raise ArenaError("The math checker did not start (its error is above). Try: pip install -U math-verify")
        self.checks += 1
        request = json.dumps([gold, pred, seconds]).encode() + b"\n"
        try:
            while request:
                request = request[self.requests.write(request) :]
        except BrokenPipeError:
            return None
        # The kernel ends a worker that has used up its CPU time, so a busy machine cannot cause a time-out.
        return {b"1": True, b"0": False}.get(self.reply())

    def close_pipes(self) -> None:
        self.requests.close()
        self.replies.close()
        os.close(self.lifeline)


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

    def check(self, gold: str, pred: str, seconds: float) -> bool | None:
        with self.slots:
            worker = self.take()
            verdict = None
            try:
                verdict = worker.ask(gold, pred, seconds)
            finally:
                if verdict is None or worker.checks >= _CHECKS_PER_WORKER:
                    self.retire(worker)
                else:
                    with self.lock:
                        self.idle.append(worker)
            return verdict


_pool = _Pool()


def check(gold: str, pred: str, seconds: float) -> bool | None:
    """Whether math-verify finds the answers equal; None if it ran out of time or crashed.

    `seconds` is the worker's CPU time, so waiting for a worker or for a core does not count.
    """
    return _pool.check(gold, pred, seconds)


@atexit.register
def close() -> None:
    """Ends the idle workers. A later check starts new ones."""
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
