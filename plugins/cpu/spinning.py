"""Keeping torch's threads from spinning while other programs want the cores.

An OpenMP thread that waits for another spins for milliseconds before it sleeps. That is fastest on a quiet machine.
On a busy one it keeps the other thread off the core, and every operation costs a time slice.

GOMP_SPINCOUNT is no cure: libgomp reads it when it is loaded, and a forked worker has inherited the driver's. But
libgomp hardly spins while it has more threads than there are cores, so a team of idle threads turns the spinning off.
"""

import contextlib
import ctypes
import os
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from verl_arena.plugins.startup import collect_less_often

_PERIOD_SECONDS = 2.0
_CROWDED = 0.7
"""The seconds that a process's threads may wait for a core in one period before the cores count as busy."""
_AT_WORK = 0.2
"""The CPU seconds in one period below which a process is idle, and learns nothing about the cores."""
_OMP_PAUSE_SOFT = 1


def set_up_worker() -> None:
    """Prepare one of Ray's processes for a run on CPUs. A user's own choice of how threads wait is kept."""
    collect_less_often()
    is_chosen = os.environ.keys() & {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"}
    if os.environ.get("OMP_NUM_THREADS") != "1" and not is_chosen:
        threading.Thread(target=spin_only_when_quiet, args=(crowding(),), daemon=True).start()


def spin_only_when_quiet(periods: Iterable[bool]) -> None:
    """Hold an idle team after each period that was crowded, and release it after each that was not."""
    for is_crowded in periods:
        # A process that has not imported torch has no libgomp, and a libgomp before GCC 9 cannot release a team.
        with contextlib.suppress(OSError, AttributeError):
            gomp = ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
            gomp.omp_pause_resource_all(_OMP_PAUSE_SOFT)
            if is_crowded:
                gomp.GOMP_parallel(gomp.omp_get_thread_num, None, gomp.omp_get_num_procs() + 1, 0)


def crowding() -> Iterator[bool]:
    """Tell after each period of work whether this process had to wait for the cores."""
    while True:
        waited, worked = _seconds_waited(), time.process_time()
        time.sleep(_PERIOD_SECONDS)
        is_crowded = _seconds_waited() - waited > _CROWDED
        is_at_work = time.process_time() - worked > _AT_WORK
        if is_crowded or is_at_work:
            yield is_crowded


def _seconds_waited() -> float:
    nanoseconds = 0
    for thread in Path("/proc/self/task").glob("*"):
        # The thread may have ended.
        with contextlib.suppress(OSError):
            nanoseconds += int((thread / "schedstat").read_bytes().split()[1])
    return nanoseconds / 1e9
