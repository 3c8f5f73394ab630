"""The process behind `pool`: reads `[gold, pred, seconds]` as JSON lines and answers each with one byte."""

import contextlib
import fcntl
import json
import logging
import os
import resource
import signal
import sys
from pathlib import Path

_MEMORY = 1 << 30


def serve(lifeline: int) -> None:
    replies = os.dup(1)
    os.dup2(2, 1)
    _confine(lifeline)
    # Imported only now, so that a parent which dies during this slow import still takes us with it.
    from verl_arena.reward_fns.answers.symbolic import equivalent

    logging.disable(logging.WARNING)
    # The first comparison builds the parser's tables, which is start-up and must not be timed.
    if not equivalent(r"\frac{\sqrt{8}}{2} x (x + 1)", r"\sqrt{2} (x^2 + x)"):
        sys.exit("math-verify rejects a known identity: check its version and that of antlr4-python3-runtime.")
    os.write(replies, b"r")
    for line in sys.stdin:
        gold, pred, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            verdict = equivalent(gold, pred)
        except (ArithmeticError, AttributeError, TypeError, ValueError):
            # sympy refuses nonsense, such as a number that is less than a matrix.
            verdict = False
        signal.setitimer(signal.ITIMER_PROF, 0)
        os.write(replies, b"1" if verdict else b"0")


def _confine(lifeline: int) -> None:
    """Has the kernel end this process, since no Python handler runs during a long C call.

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
    with contextlib.suppress(OSError, ValueError):
        # On top of what is mapped already, which for a numeric library grows with the number of cores.
        limit = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + _MEMORY
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
