"""A run beside other programs gets its share of the cores."""

import itertools
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.settings import settings_of
from verl_arena.plugins.cpu import spinning
from verl_arena.plugins.launch.hardware import configure_backends


def ray_init(*overrides):
    config = compose(["+recipe=grpo", "hardware=cpu", *overrides])
    configure_backends(config, settings_of(config))
    return config.ray_kwargs.ray_init


def test_workers_keep_the_drivers_priority_unless_the_user_has_chosen_another(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.delenv("RAY_worker_niceness", raising=False)
    assert ray_init()["_system_config"].worker_niceness == 0
    assert ray_init("+ray_kwargs.ray_init._system_config.worker_niceness=5")["_system_config"].worker_niceness == 5
    assert "_system_config" not in ray_init("+ray_kwargs.ray_init.address=auto")
    monkeypatch.setenv("RAY_worker_niceness", "5")
    assert "worker_niceness" not in ray_init()["_system_config"]


@pytest.mark.parametrize(
    ("variables", "is_watched"),
    [
        ({}, True),
        ({"OMP_NUM_THREADS": "1"}, False),
        ({"OMP_WAIT_POLICY": "ACTIVE"}, False),
        ({"GOMP_SPINCOUNT": "9"}, False),
    ],
)
def test_a_worker_watches_for_other_programs_unless_the_user_has_chosen(monkeypatch, variables, is_watched):
    hook = ray_init().runtime_env.worker_process_setup_hook
    assert hook == f"{spinning.__name__}.set_up_worker"
    watchers = []
    monkeypatch.setattr(spinning, "collect_less_often", lambda: None)
    monkeypatch.setattr(threading.Thread, "start", lambda thread: watchers.append(thread))
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": "2"} | variables)
    spinning.set_up_worker()
    assert len(watchers) == is_watched


def test_the_cores_are_busy_when_threads_wait_for_them_and_an_idle_period_says_nothing(monkeypatch):
    periods = [(0.1, 3.9), (3.0, 1.0), (0.0, 0.02), (1.9, 0.1), (0.1, 3.9)]
    waited, worked = (
        iter([total for seconds in column for total in (50, 50 + seconds)]) for column in zip(*periods, strict=True)
    )
    monkeypatch.setattr(
        spinning, "time", SimpleNamespace(sleep=lambda seconds: None, process_time=lambda: next(worked))
    )
    monkeypatch.setattr(spinning, "_seconds_waited", lambda: next(waited))
    assert list(itertools.islice(spinning.crowding(), 4)) == [False, True, True, False]


SPINNING = """
import os, time, torch
from verl_arena.plugins.cpu.spinning import spin_only_when_quiet

def threads():
    return set(os.listdir("/proc/self/task"))

def periods():
    for is_crowded in (True, True, False):
        before = threads()
        yield is_crowded
        # The last team's threads end in their own time.
        while threads() & before - usual:
            time.sleep(0.01)
        print(len(threads() - usual))

usual = threads()
spin_only_when_quiet(periods())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs libgomp")
def test_openmp_has_more_threads_than_cores_for_as_long_as_the_cores_are_busy():
    """That is when libgomp stops spinning. The thread that holds the idle team is one of them."""
    counts = subprocess.check_output([sys.executable, "-c", SPINNING], timeout=300).split()
    cores = len(os.sched_getaffinity(0))
    assert list(map(int, counts)) == [cores, cores, 0]
