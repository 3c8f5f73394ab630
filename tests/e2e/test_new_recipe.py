"""A recipe made by `verl-arena new`, exported for the verl-recipe repository, and run by the script there."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.runs import ROOT, steps
from verl_arena.tools.main import main

pytestmark = pytest.mark.e2e


def test_it_trains(tiny, problems, tmp_path):
    main(["new", str(tmp_path / "debate")])
    main(["export", "--verl-recipe", "debate", "--config-dir", str(tmp_path / "debate"), str(tmp_path / "out")])
    (tmp_path / "debate").rename(tmp_path / "gone")
    options = ["hardware=cpu", f"actor_rollout_ref.model.path={tiny}", f"data.train_files={problems}"]
    options += ["trainer.total_training_steps=2", "actor_rollout_ref.rollout.n=16", "data.max_response_length=16"]
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([ROOT / "scripts/local-only", "out/run_debate.sh", *options], cwd=tmp_path, env=env, check=True)
    rows = steps(tmp_path / "runs/debate-demo")
    assert all(any(row[f"policy/{policy}/grad_norm"] > 0 for row in rows) for policy in "abc")
    assert "credit" in (tmp_path / "runs/debate-demo/report.html").read_text()
