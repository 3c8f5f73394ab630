"""The credit recipes and the baselines through verl: each trains, loses its last checkpoint and resumes."""

import json
import shutil
import string
from statistics import fmean

import pytest

from tests.e2e import baselines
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
    "at_grpo": ["at_grpo", *THREE_STEPS],
    "r_zero": [
        "r_zero",
        *THREE_STEPS,
        *baselines.r_zero(2, 2),
        "trainer.total_training_steps=4",
        "data.val_files=null",
    ],
}
DISTILL = [
    "distill",
    "arena.data.held_out=2",
    "data.train_batch_size=4",
    "data.max_response_length=8",
    "actor_rollout_ref.rollout.n=8",
    "actor_rollout_ref.rollout.val_kwargs.n=32",
    "actor_rollout_ref.rollout.max_num_batched_tokens=8192",
    "actor_rollout_ref.actor.optim.lr=2e-3",
    "arena.prompts.solve_examples=[]",
    "trainer.save_freq=1",
]


@pytest.fixture(scope="module")
def runs(tiny, problems, tmp_path_factory):
    """Each resumed run has its first copy of its last checkpoint beside it, in `unbroken`."""
    folder = tmp_path_factory.mktemp("credit")
    overrides = ["hardware=cpu", f"actor_rollout_ref.model.path={tiny}", f"data.train_files={problems}"]
    teacher = baselines.teacher(tiny, folder / "teacher")
    arms = RESUMED | {
        "sabotage": ["sabotage", "trainer.total_training_steps=12"],
        "taught": [*DISTILL, teacher, *baselines.NOTING_TOKENS, "trainer.total_training_steps=20"],
        "itself": [*DISTILL, "arena.roles.teacher.policy=base", "trainer.total_training_steps=2"],
    }
    runs, _ = train_in_one_start(folder, overrides, arms, "train/score")
    for run in map(runs.get, RESUMED):
        last = f"global_step_{len(steps(run))}"
        shutil.move(run / last, run.with_name("unbroken") / last)
    _, printed = train_in_one_start(folder, overrides, arms, "train/score")
    assert "5 of 8 to train" in printed
    return runs


@pytest.mark.parametrize("arm", RESUMED)
def test_a_resumed_run_repeats_the_step_that_it_lost(runs, arm):
    run, rows = runs[arm], steps(runs[arm])
    last = 4 if arm == "r_zero" else 3
    assert [row["step"] for row in rows] == list(range(1, last + 1))
    assert [row["step"] for row in lines(run / "previous/1/metrics.jsonl")] == [last]
    for policy, updates in json.loads((run / f"global_step_{last}/manifest.json").read_text())["updates"].items():
        resumed, unbroken = tensors(run, last, policy), tensors(run.with_name("unbroken"), last, policy)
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
    episodes = lines(run / "episodes/train_000003.jsonl.gz")
    pairs = [pair for episode in episodes for pair in episode["pairs"]]
    assert len(pairs) == rows[-1]["count/pairs"] == len(lines(run / "pairs/train_000003.jsonl")) > 0
    for pair in pairs:
        assert (pair["chosen"]["advantage"], pair["rejected"]["advantage"]) == pytest.approx((0.707, -0.707), abs=1e-3)
    for episode in episodes:
        assert sum(turn["reward"] for turn in episode["turns"]) == pytest.approx(episode["score"])
        assert all(turn["advantage"] is None for turn in episode["turns"] if turn["notes"].get("repair"))
    assert any("label" in turn["notes"] for episode in episodes for turn in episode["turns"])


def test_a_students_kl_halves_on_a_teacher_that_transformers_agrees_with(runs, tiny):
    run = runs["taught"]
    before, *_, after = (row["val/distill/kl"] for row in lines(run / "metrics.jsonl") if "val/distill/kl" in row)
    print(before, after)
    assert after < before / 2
    baselines.check_token_rewards(run, 20, tiny, run.parents[4] / "teacher")


def test_a_student_that_is_its_own_teacher_stays_put(runs):
    assert [(row["distill/kl"], row["policy/student/updated"]) for row in steps(runs["itself"])] == [(0, 0)] * 2
    assert not any(own.any() for name, own in tensors(runs["itself"], 2, "student").items() if "lora_B" in name)


def test_at_grpo_trains_on_every_candidate_and_r_zero_on_one_role_at_a_time(runs):
    for row in steps(runs["at_grpo"]):
        assert row["policy/solver/turns"] + row["policy/checker/turns"] == row["cost/generations"] * 4 >= 6 * 2 * 4
    updated = [(row["policy/challenger/updated"], row["policy/solver/updated"]) for row in steps(runs["r_zero"])]
    assert updated == [(1, 0), (1, 0), (0, 1), (0, 1)]
    assert steps(runs["r_zero"])[0]["role/challenger/reward/repetition"] < 0


def test_a_saboteur_learns_to_stop_and_the_frozen_base_gives_a_first_gradient(runs):
    run = runs["sabotage"]

    def sabotage(step):
        turns = [turn for e in lines(run / f"episodes/train_{step:06d}.jsonl.gz") for turn in e["turns"]]
        return fmean(share(turn["text"], string.ascii_letters) > 0 for turn in turns if turn["role"] == "saboteur")

    first = steps(run)[0]
    assert first["policy/worker/grad_norm"] > 0 and first["credit/saboteur"] < 0
    assert sabotage(1) > 0.4 and sabotage(12) < 0.15
