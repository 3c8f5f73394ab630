"""What a run shows while it works: the line of progress, the time left, and its loggers across a resume."""

import fcntl
import io
import os
import pty
import struct
import termios
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from tests.tensorboard_curve import curve
from verl_arena.plugins.trainer.loggers import Loggers
from verl_arena.results.time_left import TimeLeft
from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils import progress


def test_a_log_gets_a_plain_line_whenever_it_has_been_silent(monkeypatch):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0.4)
    log = io.StringIO()
    with progress.doing("validating", stream=log), progress.doing("", 4, "problems") as task:
        task.done = 1
        time.sleep(1.5)
    lines = log.getvalue().splitlines()
    assert 2 <= len(lines) <= 4 and lines[-1].startswith("... validating (1/4 problems, 00:0") and "to go" in lines[-1]
    assert "\r" not in log.getvalue()


def test_a_terminal_gets_one_line_that_is_redrawn_and_then_cleared():
    screen, terminal = pty.openpty()
    with open(terminal, "w") as stream:
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        with progress.doing("saving", stream=stream):
            time.sleep(0.7)
    shown = ""
    # A terminal passes text on in pieces, and Linux reports its end as an error.
    with suppress(OSError):
        while piece := os.read(screen, 4096):
            shown += piece.decode()
    os.close(screen)
    assert shown.count("\rsaving (00:00)") >= 2 and "\n" not in shown and shown.endswith(" \r")


def test_the_time_left_counts_steps_and_validations():
    left = TimeLeft(step=0, total=10, val_every=4)
    left.add({"step": 0, "timing_s/testing": 100})
    assert left.seconds() is None
    left.add({"step": 1, "timing_s/step": 10})
    assert left.seconds() == pytest.approx(9 * 10 + 3 * 100, abs=1)
    left.add({"step": 8, "timing_s/step": 20})
    assert left.seconds() == pytest.approx(2 * 15 + 100, abs=1)


def start(run, logger, resume_after, steps, value):
    run.rewind(resume_after)
    trainer = {"project_name": "p", "experiment_name": "e", "logger": [logger]}
    loggers = Loggers({"trainer": trainer}, run)
    for step in steps:
        run.append_metrics(step, {"reward": value})
        loggers.log({"reward": value}, step)
    loggers.finish()


def test_a_resumed_run_has_one_curve_and_a_fresh_start_has_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = RunFolder(tmp_path / "run")
    start(run, "tensorboard", None, [1, 2, 3], 0.25)
    start(run, "tensorboard", 2, [3, 4], 0.5)
    assert curve(tmp_path / "tensorboard_log", "reward") == [(1, 0.25), (2, 0.25), (3, 0.5), (4, 0.5)]
    start(run, "tensorboard", None, [1], 1.0)
    assert curve(tmp_path / "tensorboard_log", "reward") == [(1, 1.0)] and len(curve(run.path, "reward")) == 4


def test_a_resumed_run_is_one_wandb_run_with_no_step_twice(tmp_path, monkeypatch):
    import wandb

    monkeypatch.chdir(tmp_path)
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "SILENT": "true", "CONSOLE": "off"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    logged, log = [], wandb.Run.log

    def recording(self, data, step=None, commit=None):
        logged.append(SimpleNamespace(run=self.id, step=step))
        return log(self, data, step, commit)

    monkeypatch.setattr(wandb.Run, "log", recording)
    run = RunFolder(tmp_path / "run")
    try:
        start(run, "wandb", None, [1, 2, 3], 0.25)
        start(run, "wandb", 2, [3, 4], 0.5)
        start(run, "wandb", None, [1], 1.0)
    finally:
        wandb.teardown()
    assert [entry.step for entry in logged] == [1, 2, 3, 4, 1]
    assert len({entry.run for entry in logged[:4]}) == 1 and logged[4].run != logged[0].run
