"""A run's loggers never touch another run's logs: not its original's, and not those of a run with the same name."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.tensorboard_curve import curve
from tests.test_progress import start
from verl_arena.storage.run_folder import RunFolder

FIRST = [(1, 0.25), (2, 0.25), (3, 0.25)]
RESUMED = [(1, 0.25), (2, 0.25), (3, 0.5)]
USUAL = Path("tensorboard_log/p/e")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return RunFolder(tmp_path / "run")


def copy_of(run):
    return RunFolder(shutil.copytree(run.path, run.path.with_name("copy")))


def wandb_id(run):
    return json.loads(run.loggers.read_text())["wandb_id"]


def logged(path):
    return [(row["step"], row["data"]["reward"]) for row in map(json.loads, Path(path).read_text().splitlines())]


def test_a_resumed_copy_has_its_own_whole_curve_and_its_own_wandb_id(run):
    start(run, "tensorboard", None, [1, 2, 3], 0.25)
    copy = copy_of(run)
    for _ in range(2):
        start(copy, "tensorboard", 2, [3], 0.5)
    assert curve(USUAL, "reward") == FIRST
    assert curve(USUAL.with_name("e-copy"), "reward") == RESUMED
    assert wandb_id(copy) != wandb_id(run)
    assert "e-copy, since" in copy.status.read_text()
    assert "TENSORBOARD_DIR" not in os.environ


def test_a_fresh_start_in_a_copy_leaves_the_originals_curve(run):
    start(run, "tensorboard", None, [1, 2, 3], 0.25)
    start(copy_of(run), "tensorboard", None, [1], 1.0)
    assert curve(USUAL, "reward") == FIRST


def test_a_moved_run_goes_on_with_its_curve_and_its_wandb_id(run):
    start(run, "tensorboard", None, [1, 2, 3], 0.25)
    before = wandb_id(run)
    moved = RunFolder(run.path.rename(run.path.with_name("moved")))
    start(moved, "tensorboard", 2, [3], 0.5)
    assert curve(USUAL.parent, "reward") == RESUMED
    assert wandb_id(moved) == before


def test_an_earlier_releases_run_is_told_from_its_copy_by_its_saved_config(run):
    start(run, "tensorboard", None, [1, 2, 3], 0.25)
    state = json.loads(run.loggers.read_text())
    run.loggers.write_text(json.dumps({name: state[name] for name in ("wandb_id", "events")}))
    (run.path / "previous").mkdir()
    (run.path / "previous/config_until_step_2.yaml").write_text(f"trainer: {{default_local_dir: {run.path}}}")
    start(copy_of(run), "tensorboard", 2, [3], 1.0)
    assert curve(USUAL, "reward") == FIRST
    start(run, "tensorboard", 2, [3], 0.5)
    assert curve(USUAL, "reward") == RESUMED
    assert wandb_id(run) == state["wandb_id"]


def test_runs_that_share_a_named_tensorboard_folder_get_a_curve_each(run, monkeypatch):
    monkeypatch.setenv("TENSORBOARD_DIR", "board")
    start(run, "tensorboard", None, [1, 2, 3], 0.25)
    start(RunFolder(run.path.with_name("other")), "tensorboard", None, [1], 1.0)
    assert curve(Path("board/other"), "reward") == [(1, 1.0)]
    assert len(curve(Path("board"), "reward")) == 4
    assert os.environ["TENSORBOARD_DIR"] == "board"


def test_the_file_logger_empties_no_other_runs_file(run):
    start(run, "file", None, [1, 2, 3], 0.25)
    start(copy_of(run), "file", 2, [3], 0.5)
    assert logged("p/e.jsonl") == FIRST
    assert logged("p/e-copy.jsonl") == RESUMED
    start(run, "file", None, [1], 1.0)
    assert logged("p/e.jsonl") == [(1, 1.0)]
    assert logged(run.path / "previous/e.jsonl") == FIRST


def test_a_fresh_start_without_loggers_forgets_the_earlier_wandb_run(run):
    start(run, "file", None, [1], 0.25)
    before = wandb_id(run)
    start(run, "console", None, [1], 1.0)
    assert wandb_id(run) != before
