"""The credit recipes through verl: each trains, loses its last checkpoint and resumes."""

import json
import shutil
import string
from statistics import fmean

import pytest

from tests.e2e.runs import TOY, lines, relative_difference, steps, tensors, train_in_one_start
from tests.e2e.toy.toy import share
from verl_arena.tools.main import main

pytestmark = [pytest.mark.e2e, pytest.mark.recipes]

THREE_STEPS = [
    f"reward.custom_reward_function={{path:{TOY / 'toy.py'},name:coin}}",
    "arena.reward.range=[-1,1]",
    "arena.data.held_out=2",
    "data.max_response_length=8",
    "actor_rollout_ref.rollout.n=6",
    "trainer.total_training_steps=3",
    "trainer.save_freq=1",
]
BY_ROLLOUTS = ["arena.credit.blame.judge.role=null", "arena.credit.blame.judge.rollouts=1"]
RESUMED = {
    "routing": ["cofi_routing", *THREE_STEPS],
    "collaboration": ["cofi_collab", *THREE_STEPS],
    "shapley": ["shapley", *THREE_STEPS, *BY_ROLLOUTS, "data.max_prompt_length=900"],
}
ARMS = RESUMED | {"sabotage": ["sabotage", "trainer.total_training_steps=12"]}


@pytest.fixture(scope="module")
def runs(tiny, problems, tmp_path_factory):
    """Each resumed run has its first checkpoint of step 3 beside it, in `unbroken`."""
    folder = tmp_path_factory.mktemp("credit")
    overrides = ["hardware=cpu", f"actor_rollout_ref.model.path={tiny}", f"data.train_files={problems}"]
    runs, _ = train_in_one_start(folder, overrides, ARMS, "train/score")
    for arm in RESUMED:
        shutil.move(runs[arm] / "global_step_3", runs[arm].with_name("unbroken") / "global_step_3")
    _, printed = train_in_one_start(folder, overrides, ARMS, "train/score")
    assert "3 of 4 to train" in printed
    return runs


@pytest.mark.parametrize("arm", RESUMED)
def test_a_resumed_run_repeats_the_step_that_it_lost(runs, arm):
    run, rows = runs[arm], steps(runs[arm])
    assert [row["step"] for row in rows] == [1, 2, 3]
    assert [row["step"] for row in lines(run / "previous/1/metrics.jsonl")] == [3]
    for policy, updates in json.loads((run / "global_step_3/manifest.json").read_text())["updates"].items():
        resumed, unbroken = tensors(run, 3, policy), tensors(run.with_name("unbroken"), 3, policy)
        taken = {int(value) for name, value in resumed.items() if name.endswith("/step")}
        assert taken == {updates} == {sum(row[f"policy/{policy}/updated"] for row in rows)}
        assert updates >= 2
        assert relative_difference(unbroken, resumed, "lora_B.weight") < 1e-4


def test_routing(runs, tmp_path, capsys):
    rows = steps(runs["routing"])
    assert [(row["router/buffer"], row["policy/terse/updated"]) for row in rows] == [(12, 0), (24, 1), (36, 1)]
    assert {(row["cost/gradings"], row["cost/generations"]) for row in rows} == {(1, 3)}
    main(["eval", str(runs["routing"]), "--output", str(tmp_path / "eval.json")])
    figures = json.loads((tmp_path / "eval.json").read_text())["runs"][0]["results"][-1]["figures"]
    assert figures["routing/brier"]["mean"] == pytest.approx(rows[-1]["val/routing/brier"], abs=1e-5)
    assert "terse alone" in capsys.readouterr().out


def test_collaboration(runs):
    rows = steps(runs["collaboration"])
    assert all(3 < row["cost/generations"] <= 6 and row["policy/planner/turns"] == 12 for row in rows)
    assert max(row[f"policy/{role}/logprob_gap"] for row in rows for role in ("planner", "solver", "critic")) < 1e-3


def test_shapley_with_a_judge_and_pairs(runs):
    run, rows = runs["shapley"], steps(runs["shapley"])
    episodes = lines(run / "episodes/train_000003.jsonl")
    pairs = [pair for episode in episodes for pair in episode["pairs"]]
    assert len(pairs) == rows[-1]["count/pairs"] == len(lines(run / "pairs/train_000003.jsonl")) > 0
    for pair in pairs:
        assert (pair["chosen"]["advantage"], pair["rejected"]["advantage"]) == pytest.approx((0.707, -0.707), abs=1e-3)
    for episode in episodes:
        assert sum(turn["reward"] for turn in episode["turns"]) == pytest.approx(episode["score"])
        assert all(turn["advantage"] is None for turn in episode["turns"] if turn["notes"].get("repair"))
    assert any("label" in turn["notes"] for episode in episodes for turn in episode["turns"])


def test_a_saboteur_learns_to_stop_and_the_frozen_base_gives_a_first_gradient(runs):
    run = runs["sabotage"]

    def sabotage(step):
        turns = [turn for e in lines(run / f"episodes/train_{step:06d}.jsonl") for turn in e["turns"]]
        return fmean(share(turn["text"], string.ascii_letters) > 0 for turn in turns if turn["role"] == "saboteur")

    first = steps(run)[0]
    assert first["policy/worker/grad_norm"] > 0 and first["credit/saboteur"] < 0
    assert sabotage(1) > 0.4 and sabotage(12) < 0.15
