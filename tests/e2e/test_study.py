"""Studies and sweeps through real verl."""

import json
import signal

import pytest
import torch

from tests.e2e.runs import (
    TOY,
    end_tree,
    finish,
    launch_study,
    small_agon,
    start,
    steps,
    tensors,
    wait_for,
    write_problems,
)

pytestmark = [pytest.mark.e2e, pytest.mark.study]

FAILING = """\
async def credit(play):
    raise KeyError("no such thing")
"""
ARMS = {
    "agon": {"recipe": "agon"},
    "one": {"recipe": "agon_fixed_roles", "overrides": ["actor_rollout_ref.actor.optim.lr=1e-2", "data.seed=0"]},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    (folder / "failing.py").write_text(FAILING)
    return folder


@pytest.fixture(scope="module")
def common(tiny, folder):
    _, *overrides = small_agon(tiny, write_problems(folder / "problems.jsonl", 12))
    return [*overrides, "hardware=cpu", "trainer.total_training_steps=9"]


@pytest.fixture(scope="module")
def study(folder, common):
    """Killed in its second run and started again. Its third arm fails."""
    broken = {"recipe": "agon", "overrides": ["arena.credit={path:failing.py,name:credit}"]}
    arms = {"agon": ARMS["agon"], "one": ARMS["one"], "broken": broken}
    first = launch_study(folder, common, arms, tokens=600)
    wait_for(folder / "runs/mine/arms/one/seed-1/global_step_1", first)
    first.send_signal(signal.SIGSTOP)
    end_tree(first)
    return folder / "runs/mine", finish(launch_study(folder, common, arms, tokens=600), folder, check=False)


def test_a_killed_study_goes_on_and_a_failing_arm_loses_no_other(study):
    path, done = study
    assert done.returncode == 1, done.stdout + done.stderr
    assert "5 of 6 to train, in 1 start of verl" in done.stdout
    assert done.stdout.count("FAILED: 10 of 10 episodes failed") == 2
    assert "KeyError: 'no such thing'" in done.stdout
    found = json.loads((path / "comparison.json").read_text())
    assert found["seeds"] == {"agon": [1, 2], "one": [1, 2]}
    assert "broken, seed 2 failed, and is left out." in found["notes"]
    assert (path / "arms/one/seed-2/report.html").exists()


def test_each_run_stops_in_the_step_that_spends_its_budget(study):
    for run in study[0].glob("arms/[ao]*/seed-*"):
        spent = [row["count/tokens"] for row in steps(run)]
        assert sum(spent[:-1]) < 600 <= sum(spent)
        assert "val/acc" in steps(run)[-1]


def test_a_run_of_a_study_equals_the_same_run_made_alone(study, common, tmp_path):
    """In the study it followed another run on forked workers, and was resumed. Alone, its workers are ordinary ones."""
    own = ["+recipe=agon_fixed_roles", *common, *ARMS["one"]["overrides"], "arena.token_budget=600"]
    start(tmp_path, *own, "arena.seed=1", "arena.fork_workers=false")
    alone, together = tmp_path / "run", study[0] / "arms/one/seed-1"

    last = steps(alone)[-1]["step"]
    assert last > 1
    for policy in "ab":
        torch.testing.assert_close(tensors(together, last, policy), tensors(alone, last, policy), rtol=0, atol=0)
    for key in ("count/tokens", "train/score", "policy/a/grad_norm", "policy/b/lr", "val/acc"):
        assert [row.get(key) for row in steps(together)] == [row.get(key) for row in steps(alone)]


def test_hydras_multirun_is_a_study(common, tmp_path):
    swept = ["+arena=base", "+recipe=agon,agon_margin", "arena.seed=1,2"]
    kept = [item for item in common if not item.startswith(("arena.prompts", "arena.policies"))]
    done = start(tmp_path, "-m", *swept, *kept, "trainer.total_training_steps=1", configs=TOY)
    assert "4 of 4 to train, in 1 start of verl" in done.stdout
    assert "agon_margin minus agon" in done.stdout
    assert len(list(tmp_path.glob("run/arms/*/seed-*/global_step_1"))) == 4


def test_a_sweep_over_recipes_says_what_it_lacks(tmp_path):
    done = start(tmp_path, "-m", "+recipe=agon,grpo", check=False)
    assert done.returncode == 1 and "add +arena=base" in done.stderr and "Traceback" not in done.stderr
