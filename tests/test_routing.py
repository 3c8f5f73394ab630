"""The routing recipe, on scripted specialists."""

import asyncio
import pickle

import pytest
import torch

from tests.support import scripted_arena, train
from verl_arena import ArenaError, Problem
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.settings import settings_of
from verl_arena.results.evaluation import results_of

MONEY, SHAPES = Problem("What does it cost?", "7", id="m"), Problem("What is its area?", "7", id="s")


def specialists(policy, prompt, seed):
    return "#### 7" if (policy, "cost?" in prompt) in (("direct", True), ("equation", False)) else "#### 8"


def routed(*overrides):
    config = compose(["+recipe=cofi_routing", "hardware=cpu", "trainer.total_training_steps=21", *overrides])
    return scripted_arena(specialists, settings_of(config))


def teach(arena, steps):
    rows = []
    for step in steps:
        episodes = [episode for problem in (MONEY, SHAPES) for episode in train(arena, problem, 4, step)]
        rows.append(arena.recipe.learn(step, episodes))
    return rows


def validate(arena):
    seating = arena.settings.seating(0)
    return seating, [e for problem in (MONEY, SHAPES) for e in asyncio.run(arena.validate(problem, 1, seating))]


def test_training_grades_exactly_one_candidate_a_slate():
    arena, graded = routed(), []
    arena.sampler.script = lambda policy, prompt, seed: f"{policy} {seed}\n#### 7"
    grade = arena.grader.grade
    arena.grader.grade = lambda problem, text: graded.append(text) or grade(problem, text)
    episodes = train(arena, MONEY, samples=8)
    assert sorted(graded) == sorted(episode.final.text for episode in episodes)
    assert all(turn.reward is not None for episode in episodes for turn in episode.turns)
    assert {call["sampling"].temperature for call in arena.sampler.calls} == {0.35, 0.5, 0.72}


def test_the_router_learns_who_is_good_at_what_and_anneals():
    arena = routed()
    rows = teach(arena, range(1, 22))
    assert [(row["router/temperature"], row["router/epsilon"]) for row in rows[::10]] == [
        pytest.approx(pair) for pair in ((1, 0.05), (0.85, 0.04), (0.7, 0.03))
    ]
    *alone, overall = results_of([validate(arena)], arena.recipe.solo_answers)
    assert {result.name: result.estimates["acc"].mean for result in alone} == {
        "direct alone": 0.5,
        "equation alone": 0.5,
        "terse alone": 0,
    }
    figures = {name.removeprefix("routing/"): own.mean for name, own in overall.figures.items()}
    assert overall.to_json()["per_problem"] == {"m": 1, "s": 1} and figures["brier"] < 0.05 and figures["entropy"] < 0.5
    assert [figures[name] for name in ("oracle_acc", "regret", "specialization", "share/terse")] == [1, 0, 1, 0]


def test_only_the_router_learns_in_the_warm_up():
    recipe = routed("arena.recipe.router.warmup=3").recipe
    assert [len(recipe.learners(step)) for step in (1, 3, 4)] == [0, 0, 3]


def test_a_saved_router_goes_on_as_if_it_had_never_stopped(tmp_path):
    straight, resumed, worker = (routed("arena.recipe.router.buffer=20") for _ in range(3))
    teach(straight, (1, 2, 3))
    straight.recipe.save(tmp_path / "recipe")
    resumed.recipe.load(tmp_path / "recipe")
    rows = teach(straight, (4, 5))
    assert rows == teach(resumed, (4, 5)) and rows[-1]["router/buffer"] == 20
    worker.recipe.restore(pickle.loads(pickle.dumps(resumed.recipe.snapshot())))
    weights = [arena.recipe.snapshot()[1] for arena in (straight, worker)]
    assert all(torch.equal(weights[0][name], weights[1][name]) for name in weights[0])
    with pytest.raises(ArenaError, match="not a router for this run's roles"):
        routed("arena.roles.terse=null").recipe.load(tmp_path / "recipe")


@pytest.mark.parametrize(
    ("override", "message"),
    [("arena.recipe.epsilon=[0.05,0]", "epsilon must be above 0"), ("arena.recipe.router.warmup=21", "warm-up")],
)
def test_settings_that_cannot_train_are_refused(override, message):
    with pytest.raises(ArenaError, match=message):
        routed(override)
