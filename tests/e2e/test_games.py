"""A game with a league through verl. One start trains it in several ways, which must agree."""

import json

import pytest

from tests.e2e.runs import lines, relative_difference, steps, tensors, train_in_one_start
from verl_arena.tools.main import main

pytestmark = [pytest.mark.e2e, pytest.mark.games]

ARMS = {
    "joined": ["duel"],
    # On policy these weights are 1, and they keep a conversation's turns in rows of their own.
    "apart": ["duel", "algorithm.rollout_correction.rollout_is=sequence"],
}
OFF_POLICY = ["duel", "arena.off_policy_steps=1"]
OVERLAPPED = {
    "overlap": OFF_POLICY,
    "overlap-weighted": [*OFF_POLICY, "algorithm.rollout_correction.rollout_is=token"],
    "overlap-capped": [*OFF_POLICY, "algorithm.rollout_correction.rollout_is_threshold=1"],
}


@pytest.fixture(scope="module")
def runs(tiny, tmp_path_factory):
    overrides = ["hardware=cpu", f"actor_rollout_ref.model.path={tiny}"]
    runs, _ = train_in_one_start(tmp_path_factory.mktemp("games"), overrides, ARMS | OVERLAPPED, "val/payoff", seed=1)
    return runs


@pytest.mark.parametrize("arm", ARMS)
def test_the_trainer_has_the_samplers_odds_of_every_move(runs, arm):
    rows = steps(runs[arm])
    assert len(rows) == 4 and all(row["policy/a/logprob_gap"] < 1e-3 and row["policy/a/grad_norm"] > 0 for row in rows)


def test_joined_rows_and_single_turns_give_one_gradient(runs):
    assert relative_difference(tensors(runs["joined"], 1, "a"), tensors(runs["apart"], 1, "a"), "/exp_avg") < 1e-3


def test_stale_turns_have_their_ratio_against_the_sampler_unless_weights_are_asked_for(runs):
    clipped, weighted, _ = (steps(runs[arm]) for arm in OVERLAPPED)
    assert [row["policy/a/lag"] for row in clipped] == [0, 1, 1, 1] and "timing_s/old_log_prob" not in clipped[1]
    assert [row["policy/a/ppo_kl"] != 0 for row in clipped] == [False, True, True, True]
    assert not any(row["policy/a/ppo_kl"] for row in weighted)
    _, verls, capped = (tensors(runs[arm], 2, "a") for arm in OVERLAPPED)
    assert relative_difference(verls, capped, "/exp_avg") > 0.01


def test_a_conversation_is_one_row(runs):
    joined, apart = (steps(runs[arm])[0]["policy/a/row_tokens"] for arm in ARMS)
    assert joined < 0.7 * apart


def test_a_seats_turns_share_one_advantage_and_opponents_have_none(runs):
    episodes = [
        episode for step in (1, 2, 3, 4) for episode in lines(runs["joined"] / f"episodes/train_00000{step}.jsonl.gz")
    ]
    assert {turn["policy"] for episode in episodes for turn in episode["turns"]} >= {"a", "a@0", "stubborn"}
    for episode in episodes:
        for role in ("first", "second"):
            moves = [turn for turn in episode["turns"] if turn["role"] == role and turn["text"] != "ok"]
            (advantage,) = {turn["advantage"] for turn in moves}
            assert (advantage is None) == (moves[0]["policy"] != "a")


def test_eval_rate_and_compare_show_payoffs_by_seat(runs, tmp_path, capsys):
    run, last = runs["joined"], steps(runs["joined"])[-1]
    main(["eval", str(run), "--against", "start", "--output", str(tmp_path / "eval.json")])
    seats = json.loads((tmp_path / "eval.json").read_text())["runs"][0]["seats"]
    names = ["seat/first", "seat/second", "against/base/first", "against/base/second"]
    assert [seat["payoff"]["mean"] for seat in seats] == pytest.approx([last[f"val/{name}/payoff"] for name in names])

    main(["rate", str(run), "--versions", "2"])
    assert json.loads((run / "ratings/step_4.json").read_text())["players"] == ["base", "stubborn", "@2", "@4"]
    capsys.readouterr()
    main(["compare", str(run), str(runs["apart"]), "--output", str(tmp_path / "comparison.json")])
    printed = capsys.readouterr().out
    assert "val/payoff" in printed and f"{last['val/against/base/second/payoff']:+.3f}" in printed


def test_the_page_of_a_rated_game_names_opponents_numbers_moves_and_keeps_its_bands_in_range(runs, browser):
    main(["rate", str(runs["apart"]), "--versions", "2"])
    browser.visit((runs["apart"] / "report.html").as_uri())
    assert list(browser.rows("Ratings")) == ["base", "stubborn", "@2", "@4"]
    assert "against base as first val/against/base/first/payoff" in browser.rows("Validation")
    browser.check_values_lie_in_their_intervals()

    logs = runs["apart"].glob("episodes/*")
    stake = max(abs(payoff) for log in logs for episode in lines(log) for payoff in episode["outcomes"].values())
    drawn = browser.drawn("train/seat payoff", "chart.data.datasets.flatMap(({data}) => data.map(({y}) => y))")
    assert max(map(abs, drawn)) <= stake

    browser.choose(step="val 4")
    assert "first against base" in " ".join(browser.texts(".head"))
    assert browser.texts("article:first-child .turn h3")[0] == "Move 1: first (a)"
    assert browser.texts(".expected, .problem") == []
    browser.check_clean()
