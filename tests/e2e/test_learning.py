"""Training learns: two arms each of the routing and blame studies. Each margin is under half the usual gap."""

import json
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from benchmarks.studies import teaching
from tests.e2e.runs import ROOT
from verl_arena.hydra_config.study_file import read_study, run_folder_of
from verl_arena.results.metrics import means
from verl_arena.storage.run_folder import RunFolder

pytestmark = [pytest.mark.e2e, pytest.mark.learning]

STUDIES = ROOT / "benchmarks/studies"
SHORT = ("data.train_max_samples=600", "data.val_max_samples=600")


def figures(name, task, arms, seeds, folder, *more):
    """Each arm's figures at its end, averaged over the seeds."""
    teaching.build(task, folder / teaching.FOLDER)
    study = read_study(STUDIES / f"{name}.yaml")
    short = replace(study, arms={arm: study.arms[arm] for arm in arms}, seeds=seeds)
    short = replace(short, overrides=(*short.overrides, *SHORT, *more))
    (folder / "short.yaml").write_text(json.dumps(asdict(short)))
    command = [Path(sys.executable).with_name("verl-arena"), "study", "short.yaml", "--config-dir", STUDIES]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout)
    runs = {arm: [RunFolder(run_folder_of(folder / "runs/short", arm, seed)) for seed in seeds] for arm in arms}
    return [means(run.read_metrics()[-1] for run in runs[arm]) for arm in arms]


def test_doubly_robust_credit_beats_frozen_agents_behind_the_same_router(tmp_path):
    frozen, trained = figures("routing", "routing", ["frozen agents", "doubly robust"], (1, 2), tmp_path)
    assert trained["val/acc"] > frozen["val/acc"] + 0.05
    assert trained["val/routing/bluffing"] < frozen["val/routing/bluffing"]


def test_the_pairs_of_blame_alone_teach_a_chain(tmp_path):
    alone = "arena.credit.blame={only:true,judge:{path:tasks/sums.py,name:exact_judge}}"
    untrained, blamed = figures("blame", "sums", ["untrained", "blame"], (1,), tmp_path, f"++{alone}")
    assert blamed["val/acc"] > untrained["val/acc"] + 0.12
