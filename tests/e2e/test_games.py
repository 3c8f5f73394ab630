"""A game with a league through verl. One start trains it in several ways, which must agree."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.e2e.runs import ROOT, TOY, finish, lines, relative_difference, steps, tensors
from verl_arena.tools.main import main

pytestmark = [pytest.mark.e2e, pytest.mark.games]

ARMS = {
    "direct": [],
    "queued": ["algorithm.adv_estimator=grpo"],
    # On policy these weights are 1, and they keep a conversation's turns in rows of their own.
    "apart": ["algorithm.rollout_correction.rollout_is=sequence"],
}
EARLY = "arena.off_policy_steps=1"
OVERLAPPED = {
    "early-direct": [EARLY],
    "early-queued": [EARLY, "algorithm.adv_estimator=grpo"],
    "early-verl": [EARLY, "algorithm.rollout_correction.rollout_is=token"],
    "early-capped": [EARLY, "algorithm.rollout_correction.rollout_is_threshold=1"],
}


@pytest.fixture(scope="module")
def runs(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("games")
    arms = {name: {"recipe": "duel", "overrides": own} for name, own in (ARMS | OVERLAPPED).items()}
    overrides = ["hardware=cpu", f"actor_rollout_ref.model.path={tiny}"]
    study = {"claim": "They agree.", "metric": "val/payoff", "seeds": [1], "overrides": overrides, "arms": arms}
    (folder / "duel.yaml").write_text(yaml.safe_dump(study))
    command = [ROOT / "scripts/local-only", Path(sys.executable).with_name("verl-arena"), "study", "duel.yaml"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    finish(subprocess.Popen([*command, "--config-dir", TOY], cwd=folder, **pipes), folder)
    return {name: folder / f"runs/duel/arms/{name}/seed-1" for name in arms}


@pytest.mark.parametrize("arm", ARMS)
def test_the_trainer_has_the_samplers_odds_of_every_move(runs, arm):
    rows = steps(runs[arm])
    assert len(rows) == 4 and all(row["policy/a/logprob_gap"] < 1e-3 and row["policy/a/grad_norm"] > 0 for row in rows)


@pytest.mark.parametrize("arm", ["queued", "apart"])
def test_joined_rows_merged_rows_and_single_turns_give_one_gradient(runs, arm):
    assert relative_difference(tensors(runs["direct"], 1, "a"), tensors(runs[arm], 1, "a"), "/exp_avg") < 1e-3


def test_stale_turns_get_the_weights_of_verls_own_correction_without_its_pass(runs):
    ours, queued, verls, capped = (tensors(runs[arm], 2, "a") for arm in OVERLAPPED)
    assert max(relative_difference(verls, own, "/exp_avg") for own in (ours, queued)) < 1e-3
    assert relative_difference(verls, capped, "/exp_avg") > 0.01
    rows = steps(runs["early-queued"])
    assert [row["policy/a/lag"] for row in rows] == [0, 1, 1, 1] and "timing_s/old_log_prob" not in rows[1]


def test_a_conversation_is_one_row_on_the_queued_path_too(runs):
    direct, queued, apart = (steps(runs[arm])[0]["policy/a/row_tokens"] for arm in ARMS)
    assert direct == queued < 0.7 * apart


def test_a_seats_turns_share_one_advantage_and_opponents_have_none(runs):
    episodes = [
        episode for step in (1, 2, 3, 4) for episode in lines(runs["direct"] / f"episodes/train_00000{step}.jsonl")
    ]
    assert {turn["policy"] for episode in episodes for turn in episode["turns"]} >= {"a", "a@0", "stubborn"}
    for episode in episodes:
        for role in ("first", "second"):
            moves = [turn for turn in episode["turns"] if turn["role"] == role and turn["text"] != "ok"]
            (advantage,) = {turn["advantage"] for turn in moves}
            assert (advantage is None) == (moves[0]["policy"] != "a")


def test_eval_rate_and_compare_show_payoffs_by_seat(runs, tmp_path, capsys):
    run, last = runs["direct"], steps(runs["direct"])[-1]
    main(["eval", str(run), "--against", "start", "--output", str(tmp_path / "eval.json")])
    seats = json.loads((tmp_path / "eval.json").read_text())["runs"][0]["seats"]
    names = ["seat/first", "seat/second", "against/base/first", "against/base/second"]
    assert [seat["payoff"]["mean"] for seat in seats] == pytest.approx([last[f"val/{name}/payoff"] for name in names])

    main(["rate", str(run), "--versions", "2"])
    assert json.loads((run / "ratings/step_4.json").read_text())["players"] == ["base", "stubborn", "@2", "@4"]
    capsys.readouterr()
    main(["compare", str(run), str(runs["queued"]), "--output", str(tmp_path / "comparison.json")])
    printed = capsys.readouterr().out
    assert "val/payoff" in printed and f"{last['val/against/base/second/payoff']:+.3f}" in printed
