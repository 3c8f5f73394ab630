"""Leagues in the training loop, and ratings from cross-play."""

import asyncio
import dataclasses
from collections import Counter

import pytest

from tests import test_loop
from tests.e2e.runs import lines
from tests.support import scripted_arena, settings
from tests.test_games import ROLES, game
from verl_arena import ArenaError, Outcome, Problem, Recipe
from verl_arena.policies.adapters import Adapter
from verl_arena.results.ratings import Ratings
from verl_arena.settings.loop import LoopSettings
from verl_arena.settings.schedule import Schedule
from verl_arena.storage.run_folder import RunFolder
from verl_arena.tools.rate import chosen_steps, cross_play
from verl_arena.training.loop import Loop

DEALS = [Problem("", id=str(n)) for n in range(8)]


async def strongest(problem, team) -> Outcome:
    first, second = [float((await role.say("How strong?")).text) + team.rng.gauss(0, 1) for role in team]
    return Outcome({"first": first - second, "second": second - first})


class Learner(test_loop.Learner):
    held = most_held = ()

    def hold_snapshots(self, folders):
        self.held = {name: Adapter.load(folder) for name, folder in folders.items()}
        self.most_held = max(self.most_held, self.held, key=len)


class Run:
    """Only the snapshot of step 2 is any stronger than the rest."""

    def __init__(self, folder, steps, league, **options):
        self.folder = RunFolder(folder)
        self.folder.write_problems("train", DEALS)
        self.folder.write_problems("val", DEALS[:2])
        league = {"every": 1, "opponents": {"snapshots": 1}, "loaded": 2} | league
        own = settings(roles=ROLES, workflow={"name": f"{__name__}.strongest"}, league=league, max_idle_steps=99)
        recipe, self.learner = Recipe(), Learner([])
        recipe.settings = dataclasses.replace(own, samples=2)
        episodes = test_loop.Episodes([], scripted_arena(self.script, own))
        options = LoopSettings(steps, 8, Schedule("constant", 1.0), **options)
        learners = dict.fromkeys("ab", self.learner)
        self.loop = loop = Loop(
            recipe, options, self.folder, learners, test_loop.above_the_mean, episodes, test_loop.Monitor([])
        )
        loop.start()
        loop.train()

    def script(self, policy, prompt, seed):
        assert "@" not in policy or policy in self.learner.held
        return "9" if policy.endswith("@2") else "0"

    def episodes(self, step):
        return lines(self.folder.episodes / f"train_{step:06d}.jsonl.gz")

    def opponents(self, steps):
        return Counter((e["match"] or {}).get("opponent") for step in steps for e in self.episodes(step))


def test_snapshots_come_when_due_and_outlive_the_checkpoints(tmp_path):
    run = Run(tmp_path, 7, {"every": 3, "draw": "latest"}, save_every=1, keep_checkpoints=1)
    assert list(run.folder.versions()) == [0, 3, 6, 7]
    assert [run.opponents([step]).most_common(1) for step in (3, 4, 7)] == [[(f"@{n}", 16)] for n in (0, 3, 6)]
    weights = [Adapter.load(run.folder.snapshot(step) / "a").weights[test_loop.B] for step in (0, 3)]
    assert float(weights[0]) == 0 != float(weights[1])


def test_one_opponent_serves_a_group_and_only_our_own_seat_is_trained(tmp_path):
    run = Run(tmp_path, 6, {"opponents": {"self": 1, "snapshots": 1, "base": 1}})
    for step, row in enumerate(run.folder.read_metrics(), 1):
        episodes = run.episodes(step)
        assert [e["match"] for e in episodes[::2]] == [e["match"] for e in episodes[1::2]]
        assert row["policy/a/turns"] + row["policy/b/turns"] == sum(1 if e["match"] else 2 for e in episodes)
        assert not [key for key in row if "@" in key]
    assert {None, "base", "@0"} <= run.opponents(range(1, 7)).keys()


def test_hard_draws_favour_the_snapshot_that_wins_and_few_are_ever_loaded(tmp_path):
    hard, uniform = (Run(tmp_path / draw, 40, {"draw": draw, "every": 2}) for draw in ("hard", "uniform"))
    met = [run.opponents(range(11, 41))["@2"] for run in (hard, uniform)]
    assert met[0] > 1.5 * met[1] > 0
    assert len(hard.learner.most_held) == 2 * len(ROLES)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_resumed_league_equals_an_unbroken_one(tmp_path, elsewhere):
    whole = Run(tmp_path / "whole", 12, {"draw": "hard"}, save_every=12)
    broken = Run(tmp_path / "broken", 8, {"draw": "hard"}, save_every=6).folder
    broken.rewind(6)
    assert max(broken.versions()) == 6
    folder = tmp_path / "fork" if elsewhere else broken.path
    resumed = Run(folder, 12, {"draw": "hard"}, save_every=12, resume_from=broken.checkpoint(6))
    assert [resumed.episodes(step) for step in range(7, 13)] == [whole.episodes(step) for step in range(7, 13)]
    assert len({(run.folder.checkpoint(12) / "league.json").read_text() for run in (whole, resumed)}) == 1


def test_a_missing_snapshot_is_named(tmp_path):
    run = Run(tmp_path, 2, {}, save_every=2).folder
    run.snapshot(1).rename(tmp_path / "gone")
    with pytest.raises(ArenaError, match="step_1, which is missing"):
        Run(tmp_path, 3, {}, resume_from=run.checkpoint(2))


def steady(messages, choices, rng, strength):
    return str(strength)


def test_ratings_recover_the_known_order_of_scripted_players_whatever_a_seat_is_worth():
    async def unfair(problem, team) -> Outcome:
        first, second = [float((await role.say("How strong?")).text) for role in team]
        lead = 5 + first - second + sum(team.rng.gauss(0, 1) * strength for strength in (first + 2, second + 2))
        return Outcome({"first": lead, "second": -lead})

    strengths = {"good": 1, "poor": -1, "best": 2, "twin": 0}
    players = {name: {"name": f"{__name__}.steady", "strength": own} for name, own in strengths.items()}
    arena = game(unfair, lambda policy, prompt, seed: "0", game={"players": players})
    elo = asyncio.run(cross_play(arena, ["base", *strengths], DEALS, samples=10)).elo
    assert elo["poor"].high < 0 < elo["good"].low and elo["good"].mean < elo["best"].mean
    assert elo["twin"].low < 0 < elo["twin"].high and dataclasses.astuple(elo["base"]) == (0, 0, 0)


def test_three_wins_in_four_are_191_points_and_a_draw_is_half_a_win():
    for leads in ([-1, -1, -1, 1], [-1, 0]):
        rating = Ratings.fit(["base", "new"], {("base", "new"): leads * 200}).elo["new"]
        assert rating.mean == pytest.approx(191, abs=2) and 20 < rating.high - rating.mean < 45


def test_versions_are_spread_up_to_the_last():
    assert chosen_steps(range(0, 70, 10), 3) == [20, 40, 60]
    assert chosen_steps([0, 1, 2, 3], 2) == chosen_steps([1, 2, 3], 2) == [1, 3]
    assert chosen_steps([0, 5], 6) == [5]
    assert chosen_steps([0], 6) == [0]
