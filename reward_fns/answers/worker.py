"""The process behind `pool`: it receives `(gold, pred, seconds)` on stdin, and sends each verdict back."""

import contextlib
import fcntl
import logging
import os
import resource
import signal
import sys
from multiprocessing.connection import Connection

import psutil

_MEMORY = 1 << 30


def serve() -> None:
    _confine(lifeline=os.dup(1))
    os.dup2(2, 1)
    # Imported only now, so that a parent which dies during this slow import still takes us with it.
    from verl_arena.reward_fns.answers.symbolic import equivalent

    logging.disable(logging.WARNING)
    # The first comparison builds the parser's tables, which is start-up and must not be timed.
    if not equivalent(r"\frac{\sqrt{8}}{2} x (x + 1)", r"\sqrt{2} (x^2 + x)"):
        sys.exit("math-verify rejects a known identity: check its version and that of antlr4-python3-runtime.")
    connection = Connection(0)
    connection.send("ready")
    while True:
        try:
            gold, pred, seconds = connection.recv()
        except EOFError:
            return
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            verdict = equivalent(gold, pred)
        except (ArithmeticError, AttributeError, TypeError, ValueError):
            # sympy refuses nonsense, such as a number that is less than a matrix.
            verdict = False
        signal.setitimer(signal.ITIMER_PROF, 0)
        connection.send(bool(verdict))


def _confine(lifeline: int) -> None:
    """Have the kernel end this process, since no Python handler runs during a long C call.

    SIGPROF comes when a check has used up its CPU time. SIGIO comes when the parent's end of `lifeline` closes; Linux's
    parent-death signal would not do, as it also fires when the thread that started us ends.
    """
    fatal = [signal.SIGPROF, signal.SIGIO, signal.SIGINT, signal.SIGPIPE]
    for number in fatal:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, fatal)
    # Where this is refused, the time limit and the end of stdin still bound our life.
    with contextlib.suppress(OSError):
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    with contextlib.suppress(OSError, ValueError, psutil.Error):
        # On top of what is mapped already, which for a numeric library grows with the number of cores.
        limit = psutil.Process().memory_info().vms + _MEMORY
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
