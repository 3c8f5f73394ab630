"""A role's own reward, estimator and weight, and DAPO's overlong penalty."""

import asyncio
import dataclasses
import functools

import pytest
from omegaconf import OmegaConf

from tests import test_loop
from tests.support import PROBLEM, scripted_arena, settings, train
from verl_arena import ArenaError, Episode, Grade, Outcome, Pair, Problem, Turn
from verl_arena.plugins.trainer.estimator import estimate_with_verl
from verl_arena.results.metrics import validation_metrics
from verl_arena.settings.rewards import OverlongPenalty
from verl_arena.storage.manifest import Manifest
from verl_arena.training.advantages import assign_advantages
from verl_arena.training.samples import to_samples
from verl_arena.training.treatments import Treatments

SAID = {"a": "plan: 12", "b": "#### 7"}


def by_length(data_source, solution_str, ground_truth, extra_info, per=10):
    assert extra_info["role"] == "planner" and extra_info["messages"][-1]["role"] == "user"
    return None if "?" in solution_str else {"score": len(solution_str) / per, "words": 2}


def signed(data_source, solution_str, ground_truth, extra_info):
    return None if "?" in solution_str else 2 * (ground_truth in solution_str) - 1


async def plan_and_solve(problem, team):
    await team.planner.say()
    return await team.solver.say()


def played(own, workflow=plan_and_solve, said=SAID, penalty=None, samples=1, **arena):
    roles = {"planner": {"policy": "a", "reward": own}, "solver": {"policy": "b"}}
    parsed = settings(roles=roles, workflow={"name": f"{__name__}.plan_and_solve"}, **arena)
    arena = scripted_arena(
        lambda policy, *_: said[policy], dataclasses.replace(parsed, overlong_penalty=penalty), workflow
    )
    return arena, train(arena, samples=samples)[0]


def length(**more):
    return {"name": f"{__name__}.by_length", **more}


@pytest.mark.parametrize(
    ("own", "parts"),
    [
        (length(), {"score": 0.5, "own": 0.4}),
        (length(weight=0.25), {"score": 0.75, "own": 0.2}),
        (length(weight=1), {"own": 0.8}),
        (length(weight=0), {"score": 1}),
        (length(range=[0, 4], reward_kwargs={"per": 2}), {"score": 0.5, "own": 0.5}),
        (length(range=None, reward_kwargs={"per": 2}), {"score": 0.5, "own": 2}),
        ({"name": "math"}, {"score": 0.5, "own": 0}),
    ],
)
def test_a_roles_own_score_is_mixed_with_its_credit_and_no_other_roles(own, parts):
    planner, solver = played(own)[1].turns
    assert planner.parts == pytest.approx(parts) and planner.reward == pytest.approx(sum(parts.values()))
    assert solver.parts == {"score": 1}


def test_it_is_mixed_with_the_rules_credit_and_what_the_workflow_paid_is_added_whole():
    async def paying(problem, team):
        (await team.planner.say()).pay(fee=-0.1)
        return await team.solver.say()

    _, episode = played(length(), paying, credit={"name": "leave_one_out"})
    assert episode.turns[0].parts == pytest.approx({"credit": 0, "own": 0.4, "fee": -0.1})
    assert episode.cost["gradings"] == 3


def test_a_role_that_speaks_twice_gets_the_mean_of_its_scores_on_both_turns():
    said = dict(SAID)

    async def twice(problem, team):
        await team.planner.say()
        said["a"] = "go"
        return await plan_and_solve(problem, team)

    assert [turn.reward for turn in played(length(weight=1), twice, said)[1].turns] == pytest.approx([0.5, 0.5, 1])


def test_a_turn_that_lacks_one_of_its_two_scores_is_never_compared_with_those_that_have_both():
    custom = {"custom_reward": {"path": f"pkg://{__name__}", "name": "signed"}, "reward": {"range": [-1, 1]}}
    assert played(length(), said=SAID | {"a": "?"}, **custom)[1].turns[0].reward is None
    planner = played(length(), said=SAID | {"b": "?"}, **custom)[1].turns[0]
    assert (planner.group, planner.parts) == ("p/planner/unscored", {"own": 0.4})


def test_a_game_mixes_it_with_the_payoff():
    async def game(problem, team) -> Outcome:
        await plan_and_solve(problem, team)
        return Outcome({"planner": -2, "solver": 2})

    assert [turn.reward for turn in played(length(), game)[1].turns] == pytest.approx([-0.6, 2])


def test_validation_measures_it():
    arena, _ = played(length())
    metrics = validation_metrics(asyncio.run(arena.validate(PROBLEM, 1, arena.settings.seating(0))))
    assert (metrics["val/role/planner/own/score"], metrics["val/role/planner/own/words"]) == (0.8, 2)


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (length(weight=2), "arena.roles.planner.reward.weight"),
        ({"name": "by_length"}, "needs its `path`"),
        ({"name": "reward_model"}, "Set reward.reward_model.enable=true"),
        ({"name": "qa", "reward_kwargs": {"metrik": "f1"}}, "reward.reward_kwargs.metrik: unknown key"),
        ({"name": "qa", "range": [0, 5]}, "range is for a function of your own"),
        (length(reward_kwargs={"per": 1}), r"outside arena.roles.planner.reward.range"),
    ],
)
def test_a_wrong_one_is_refused_by_its_key(own, message):
    with pytest.raises(ArenaError, match=message):
        played(own)


def test_the_overlong_penalty_falls_on_the_long_turn_alone_in_the_functions_own_points():
    penalty = OverlongPenalty(limit=10, buffer=4, factor=1.5)
    assert [turn.reward for turn in played(None, penalty=penalty)[1].turns] == [1 - 0.75, 1]
    custom = {"custom_reward": {"path": f"pkg://{__name__}", "name": "signed"}, "reward": {"range": [-1, 1]}}
    assert played(None, penalty=penalty, **custom)[1].turns[0].parts == {"score": 1, "overlong_penalty": -0.375}


def test_a_roles_long_turns_add_up_and_it_stays_one_trajectory():
    async def twice(problem, team):
        await team.planner.say()
        return await plan_and_solve(problem, team)

    _, episode = played(None, twice, penalty=OverlongPenalty(10, 4, 1))
    assert [turn.reward for turn in episode.turns] == [0, 0, 1] and "uneven_rewards" not in episode.cost


ALGORITHM = {"adv_estimator": "arena_grpo", "gamma": 1, "lam": 1, "norm_adv_by_std_in_grpo": False}
ESTIMATOR = functools.partial(estimate_with_verl, OmegaConf.create(ALGORITHM | {"use_kl_in_reward": False}), 3)


def episodes_paying(rewards, source="", roles="xy"):
    episodes = []
    for sample, reward in enumerate(rewards):
        tokens = {"prompt_ids": [1], "ids": [2] * (sample + 1), "mask": [1] * (sample + 1)}
        tokens["logprobs"] = [0.0] * (sample + 1)
        turns = [Turn(role, "", "a", group=role, trainable=True, reward=reward, **tokens) for role in roles]
        episodes.append(Episode(Problem("?", source=source), sample, turns, turns[-1], Grade(reward, False)))
    return episodes


def advantages(treatments, episodes):
    turns = [turn for episode in episodes for turn in episode.training_turns()]
    metrics = assign_advantages(turns, to_samples(turns, False), ESTIMATOR, treatments.assign(episodes, "a"))
    return {role: [turn.advantage for turn in turns if turn.role == role] for role in "xy"}, metrics


def treatments_of(**own):
    return Treatments(settings(roles={"x": {"policy": "a", **own}, "y": {"policy": "a"}}))


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, [-1, 0, 1]),
        ({"loss_weight": 3}, [-3, 0, 3]),
        ({"advantage": "rloo"}, [-1.5, 0, 1.5]),
        ({"advantage": "pass_through", "loss_weight": 0.5}, [0.5, 1, 1.5]),
        ({"advantage": "moving_baseline"}, [1, 2 - 0.05, 3 - (0.95 * 0.05 + 0.1)]),
    ],
)
def test_roles_of_one_policy_each_get_their_own_estimator_and_weight(own, expected):
    found, _ = advantages(treatments_of(**own), episodes_paying([1, 2, 3]))
    assert found == {"x": pytest.approx(expected, abs=1e-6), "y": [-1, 0, 1]}


def test_flat_groups_are_counted_over_all_estimators():
    found, metrics = advantages(treatments_of(advantage="pass_through"), episodes_paying([2, 2]))
    assert (found, metrics["flat_groups"], metrics["signal"]) == ({"x": [2, 2], "y": [0, 0]}, 2, 0.5)


def test_a_moving_baseline_is_kept_for_each_source_and_leaves_pairs_to_the_runs_estimator():
    treatments = treatments_of(advantage="moving_baseline")
    advantages(treatments, episodes_paying([10], source="one"))
    (episode,) = episodes_paying([1], source="other")
    chosen, rejected = (dataclasses.replace(episode.turns[0], group="pair", reward=paid) for paid in (1, 0))
    episode.pairs.append(Pair("first_error", chosen, rejected))
    assert advantages(treatments, [episode])[0]["x"] == [1, 0.5, -0.5]
    assert treatments.baselines == {"x": pytest.approx({"one": 0.5, "other": 0.05})}


def test_a_resumed_run_has_its_moving_baselines(tmp_path, monkeypatch):
    monkeypatch.setitem(test_loop.ROLES, "first", {"policy": "a", "advantage": "moving_baseline"})
    straight = test_loop.Run(tmp_path, save_every=2).train()
    expected = straight.column("role/first/baseline"), Manifest.read(straight.folder.checkpoint(4))
    straight.folder.rewind(2)
    resumed = test_loop.Run(tmp_path, save_every=2, resume_from=straight.folder.checkpoint(2)).train()
    assert (resumed.column("role/first/baseline"), Manifest.read(resumed.folder.checkpoint(4))) == expected
    assert len(set(expected[0])) == 4
