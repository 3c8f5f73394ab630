"""Real runs of a user's own recipe."""

import math
import string
from statistics import fmean

import pytest
import torch

from tests.e2e.runs import TOY, lines, relative_difference, steps, tensors, train_in_one_start
from tests.e2e.toy.toy import share

pytestmark = pytest.mark.e2e


@pytest.fixture(scope="module")
def trained(tiny, problems, tmp_path_factory):
    overrides = ["hardware=cpu", f"actor_rollout_ref.model.path={tiny}", f"data.train_files={problems}"]
    overrides += ["trainer.total_training_steps=15", "trainer.save_freq=5", "trainer.max_actor_ckpt_to_keep=null"]
    overrides.append(f"arena.imports=[{TOY / 'estimator.py'}]")
    arms = {
        "tastes": ["tastes"],
        "estimator": ["tastes", "algorithm.adv_estimator=plus_or_minus_three", "trainer.total_training_steps=1"],
        "alone": [
            "tastes",
            "arena.roles.counter=null",
            "arena.roles.idler=null",
            "arena.credit.name=tired_taste",
            "arena.max_idle_steps=3",
            "algorithm.adv_estimator=grpo",
        ],
    }
    return train_in_one_start(tmp_path_factory.mktemp("tastes"), overrides, arms, "policy/a/reward", status=1)


@pytest.fixture(scope="module")
def tastes(trained):
    """A user's own recipe: four roles, three policies and three temperatures."""
    runs, _ = trained
    return runs["tastes"]


def test_two_policies_each_learn_their_own_output(tastes):
    def shares(step, role):
        episodes = lines(tastes / f"episodes/train_{step:06d}.jsonl.gz")
        texts = [turn["text"] for episode in episodes for turn in episode["turns"] if turn["role"] == role]
        return [fmean(share(text, wanted) for text in texts) for wanted in (string.ascii_letters, string.digits)]

    assert shares(1, "speller")[0] < 0.4 and shares(1, "counter")[1] < 0.2
    (a_letters, a_digits), (b_letters, b_digits) = shares(15, "speller"), shares(15, "counter")
    assert a_letters > 0.7 and b_digits > 0.5
    assert a_digits < 0.1 and b_letters < 0.2


def test_each_turn_is_trained_at_its_own_temperature(tastes):
    assert max(row[f"policy/{policy}/logprob_gap"] for row in steps(tastes) for policy in "abc") < 1e-3


def test_each_policy_has_its_own_schedule(tastes):
    assert {row["policy/a/lr"] for row in steps(tastes)} == {1e-2}
    assert [row["policy/b/lr"] for row in steps(tastes)[:2]] == pytest.approx([2e-2, 2e-2 * 14 / 15])


def test_a_policy_with_only_flat_groups_never_moves(tastes):
    for row in steps(tastes):
        assert (row["policy/c/updated"], row["policy/c/flat_groups"]) == (0, 2)
        assert all(math.isfinite(value) for value in row.values())
    early, late = tensors(tastes, 5, "c"), tensors(tastes, 15, "c")
    assert all(name.endswith(".weight") and torch.equal(early[name], late[name]) for name in late)


def test_lone_and_unscored_turns_are_counted_and_teach_nothing(tastes):
    first = steps(tastes)[0]
    assert (first["policy/a/lone_turns"], first["policy/a/unscored_turns"], first["policy/a/turns"]) == (2, 22, 26)
    turns = [turn for episode in lines(tastes / "episodes/train_000001.jsonl.gz") for turn in episode["turns"]]
    assert {turn["advantage"] for turn in turns if turn["role"] == "loner"} == {0.0, None}


def test_a_policy_trains_as_it_would_alone_and_idle_steps_end_the_run(trained):
    """`a` learns alone for 5 steps, with weight decay and gradient checkpointing. Then its rewards go flat."""
    runs, printed = trained
    assert "alone, seed 42: FAILED: No policy had anything to learn for 3 steps in a row" in printed
    assert "Traceback" not in printed
    for suffix in (".weight", "exp_avg", "exp_avg_sq"):
        assert relative_difference(tensors(runs["tastes"], 5, "a"), tensors(runs["alone"], 8, "a"), suffix) < 1e-3


def test_a_users_estimator_is_used(trained):
    runs, _ = trained
    turns = [
        turn for episode in lines(runs["estimator"] / "episodes/train_000001.jsonl.gz") for turn in episode["turns"]
    ]
    scored = [turn for turn in turns if turn["reward"] is not None]
    assert scored
    assert [turn["advantage"] for turn in scored] == pytest.approx([t["reward"] * 6 - 3 for t in scored], abs=1e-5)
