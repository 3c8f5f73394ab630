"""`algorithm.filter_groups` in the loop, without Ray."""

import random
from collections import Counter

import pytest

from tests import test_league, test_loop, test_overlap
from tests.e2e.runs import lines
from tests.support import settings
from tests.test_loop import PROBLEMS, Counting, failing_in
from verl_arena import ArenaError, Episode, Grade, Pair, Problem, Turn, batch_at
from verl_arena.data.order import Deck, drawn_until
from verl_arena.results.console import step_line, warnings
from verl_arena.settings.loop import FilterGroups
from verl_arena.storage.manifest import Manifest
from verl_arena.training.dynamic_sampling import DynamicSampling


def odd_ones_teach(policy, prompt, seed):
    return "#### 7" if seed % 2 and any(f"Question {n}" in prompt for n in "135") else "#### 8"


def run_in(folder, script=odd_ones_teach, own=None, **options):
    return test_loop.Run(folder, script, filter_groups=FilterGroups(**own or {}), **options)


def problems_of(run, step):
    """Return whether each of a step's problems was dropped."""
    logged = lines(run.folder.episodes / f"train_{step:06d}.jsonl.gz")
    assert set(Counter(line["problem"]["id"] for line in logged).values()) == {8}
    return {line["problem"]["id"]: line.get("dropped", False) for line in logged}


def test_a_step_draws_until_it_is_full_and_what_it_drops_is_counted_and_logged(tmp_path):
    run = run_in(tmp_path, shuffle_seed=None, total_steps=2).train()
    assert problems_of(run, 1) == {"0": True, "1": False, "2": True, "3": False}
    assert problems_of(run, 2) == {"4": True, "5": False, "0": True, "1": False}
    assert run.column("policy/a/turns") == [16, 16]
    assert run.column("count/dropped_problems") == run.column("count/gen_batches") == [2, 2]
    assert run.column("count/episodes") == [32, 32] and run.column("count/tokens") == [32 * 12] * 2
    assert run.column("seen") == [32, 64]
    row = run.folder.read_metrics()[0]
    logged = lines(run.folder.episodes / "train_000001.jsonl.gz")
    assert row["train/acc"] == sum(line["correct"] for line in logged) / 32
    assert "2 problems dropped" in step_line(row | {"timing_s/step": 1}, 2)


def test_gen_batch_size_is_drawn_at_a_time_and_a_surplus_is_not_trained_on(tmp_path):
    run = run_in(tmp_path, own={"batch_size": 6}, shuffle_seed=None, total_steps=1).train()
    assert [name for name, dropped in problems_of(run, 1).items() if not dropped] == ["1", "3"]
    assert (run.column("count/surplus_problems"), run.column("count/gen_batches")) == ([1], [1])


@pytest.mark.parametrize(
    ("options", "drawn"),
    [({}, 6), ({"own": {"max_batches": 2}}, 4), ({"arena": {"token_budget": 1}}, 2)],
)
def test_a_step_that_cannot_be_filled_ends_at_the_datas_end_or_at_a_limit_and_says_so(tmp_path, options, drawn):
    run = run_in(tmp_path, test_loop.always_wrong, total_steps=1, **options).train()
    assert len(problems_of(run, 1)) == drawn and run.column("policy/a/updated") == [0]
    assert (
        "2 of a step's problems were missing" in dict(warnings(run.folder.read_metrics()[0]))["count/missing_problems"]
    )


def overlapped(folder, **options):
    run = test_overlap.Run(folder, filter_groups=FilterGroups(), **options)
    by_weights = run.script
    run.episodes.arena.sampler.script = lambda *asked: min(by_weights(*asked), odd_ones_teach(*asked), key=_is_right)
    return run


def _is_right(answer):
    return answer == "#### 7"


@pytest.mark.parametrize("make", [run_in, overlapped])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, make):
    options = {"total_steps": 6, "save_every": 1}
    straight = make(tmp_path, **options).train()
    expected, weight = straight.folder.read_metrics(), straight.weight("a")
    drawn = [problems_of(straight, step) for step in range(1, 7)]
    assert max(straight.column("count/gen_batches")) > 1 and weight != 0
    for step in (4, 1):
        straight.folder.rewind(step)
        resumed = make(tmp_path, resume_from=straight.folder.checkpoint(step), **options).train()
        assert resumed.folder.read_metrics() == expected and resumed.weight("a") == weight
        assert [problems_of(resumed, step) for step in range(1, 7)] == drawn


def test_a_run_that_fails_in_a_later_batch_saves_the_place_of_its_last_whole_step(tmp_path):
    run = failing_in(run_in(tmp_path, shuffle_seed=None), lambda call: call >= 48)
    with pytest.raises(ArenaError, match="16 of 32 episodes failed"):
        run.train()
    assert Manifest.read(run.folder.checkpoint(1)).drawn == 4
    assert len(lines(run.folder.failures / "train_000002.jsonl")) == 16


def test_a_run_that_turns_it_on_at_a_resume_goes_on_in_its_epoch(tmp_path):
    test_loop.Run(tmp_path, shuffle_seed=None, total_steps=1, save_every=1).train()
    run = run_in(tmp_path, shuffle_seed=None, total_steps=2, resume_from=tmp_path / "global_step_1").train()
    assert list(problems_of(run, 2)) == ["2", "3", "4", "5"]


def test_a_recipes_own_problems_are_filtered_and_not_replaced(tmp_path):
    class Choosy(Counting):
        def batch(self, stage):
            return [PROBLEMS[4], PROBLEMS[3]]

    assert problems_of(run_in(tmp_path, recipe=Choosy, total_steps=1).train(), 1) == {"4": True, "3": False}


def test_a_step_in_which_nobody_learns_draws_one_batch_for_the_recipe(tmp_path):
    class WarmUp(Counting):
        def learners(self, step):
            return set()

    run = run_in(tmp_path, recipe=WarmUp, total_steps=1).train()
    assert (run.column("seen"), run.column("count/missing_problems")) == ([16], [0])


def test_a_leagues_later_batch_meets_the_same_snapshots_in_other_matches(tmp_path):
    league = test_league.Run(tmp_path, 6, {}).loop._league
    first, later = (league.draw(7, 40, batch) for batch in (0, 1))
    assert first != later and {match.opponent for match in first} == {match.opponent for match in later}


def kept(rewards, metric=None, learning="ab", roles=None, grades=(0, 0), pair=False):
    """`rewards` gives each role's turns in a problem's two episodes."""
    own = settings(roles={"x": {"policy": "a", **(roles or {})}, "y": {"policy": "b"}})
    problem, episodes = Problem("?", id="p"), []
    for sample, score in enumerate(grades):
        turns = [
            Turn(role, "", policy, group=role, seat=f"{role}{sample}", trainable=True, mask=[1], reward=paid[sample])
            for role, policy, paid in zip("xy", "ab", rewards, strict=True)
        ]
        episodes.append(Episode(problem, sample, turns, turns[-1], Grade(score, score == 1, {"steps": 3})))
    if pair:
        sides = (Turn("x", "", "a", group="pair", trainable=True, mask=[1], reward=paid) for paid in (1, 0))
        episodes[0].pairs.append(Pair("first_error", *sides))
    DynamicSampling(FilterGroups(metric), own, [problem], 1, None).fill(episodes, learning, lambda *_: None)
    return not episodes[0].dropped


FLAT, VARIED = (0.5, 0.5), (0, 1)


@pytest.mark.parametrize(
    ("rewards", "options", "expected"),
    [
        ((FLAT, VARIED), {}, True),
        ((FLAT, VARIED), {"learning": "a"}, False),
        (((0, 0), (1, 1)), {}, False),
        (((None, 1), FLAT), {}, False),
        ((FLAT, VARIED), {"metric": "acc"}, False),
        ((FLAT, FLAT), {"metric": "acc", "grades": (0, 1)}, True),
        ((FLAT, FLAT), {"metric": "acc", "grades": (0, 0.5)}, False),
        ((FLAT, FLAT), {"metric": "score", "grades": (0, 0.5)}, True),
        ((VARIED, VARIED), {"metric": "steps"}, False),
        ((VARIED, FLAT), {"metric": "acc", "roles": {"reward": {"name": "qa"}}}, True),
        ((FLAT, FLAT), {"metric": "acc", "pair": True}, True),
        ((FLAT, FLAT), {"roles": {"advantage": "moving_baseline"}}, True),
        ((FLAT, FLAT), {"roles": {"advantage": "pass_through"}}, True),
        (((0, 0), FLAT), {"roles": {"advantage": "pass_through"}}, False),
    ],
)
def test_a_problem_is_kept_if_any_role_that_learns_has_a_signal(rewards, options, expected):
    assert kept(rewards, **options) is expected


def test_a_metric_that_no_grade_has_is_refused():
    with pytest.raises(ArenaError, match="metric=accuracy .* Choose one of reward, acc, steps, score"):
        kept((VARIED, VARIED), metric="accuracy")


@pytest.mark.parametrize("seed", range(20))
def test_a_deck_follows_the_batches_epochs_and_gives_a_step_no_problem_twice(seed):
    rng = random.Random(seed)
    problems = [Problem(str(n)) for n in range(rng.randrange(2, 12))]
    size, step = rng.randrange(1, len(problems) + 1), rng.randrange(9)
    deck = Deck(problems, drawn_until(len(problems), size, step), seed)
    first = deck.take(size)
    assert first == batch_at(problems, size, step + 1, seed)
    assert Counter(problem.id for problem in first + deck.take(99)) == Counter(problem.id for problem in problems)
    assert deck.take(1) == []
