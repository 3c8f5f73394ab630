"""The estimator, a trajectory's advantage, and the schedules."""

import functools
import math

import numpy as np
import pytest
import torch
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage, get_adv_estimator_fn
from verl.utils.torch_functional import get_constant_schedule_with_warmup, get_cosine_schedule_with_warmup

from tests.support import settings
from verl_arena import Turn
from verl_arena.credit.pipeline import std_floor_of
from verl_arena.hydra_config.compose import compose
from verl_arena.plugins.advantages import arena_grpo
from verl_arena.plugins.trainer.estimator import estimate_with_verl
from verl_arena.settings.schedule import Schedule
from verl_arena.training.advantages import assign_advantages
from verl_arena.training.groups import sort_groups
from verl_arena.training.samples import to_samples


def advantages(rewards, groups=None, estimator=arena_grpo, **config):
    column = torch.tensor(rewards, dtype=torch.float32)[:, None]
    index = groups or [0] * len(rewards)
    return estimator(column, torch.ones_like(column), index, config=config)[0][:, 0].tolist()


def test_groups_are_compared_apart_and_flat_or_lone_ones_get_zero():
    result = advantages([1, 0, 1, 0, 1, 1, 1, 1, 5], ["solver"] * 4 + ["critic"] * 4 + ["lone"])
    assert result[:4] == pytest.approx([0.866, -0.866, 0.866, -0.866], abs=1e-3)
    assert result[4:] == [0] * 5


def test_equal_rewards_get_exactly_zero_in_float32():
    assert advantages([0.35] * 8) == [0] * 8
    assert advantages([0.35, 0.35 + 3e-8]) == [0, 0]


def test_an_unscored_row_is_left_out():
    assert advantages([-1, -0.5, math.nan], norm_adv_by_std_in_grpo=False) == [-0.25, 0.25, 0]
    assert advantages([-1, -0.5, math.nan]) == pytest.approx([-0.707, 0.707, 0], abs=1e-3)


def test_it_is_in_verls_registry_and_equals_verls_grpo_where_no_group_is_flat():
    rewards, groups = torch.rand(12).tolist(), [0, 1, 2] * 4
    ours = advantages(rewards, groups, get_adv_estimator_fn("arena_grpo"))
    assert ours == pytest.approx(advantages(rewards, groups, compute_grpo_outcome_advantage), abs=1e-4)


@functools.cache
def verls_algorithm():
    return compose([]).algorithm


def assigned(episodes, values=None, std_floor=0.0, **algorithm):
    """Return turns and samples with their advantages, for episodes of one group that are given as (turns, reward)."""
    tokens = {"prompt_ids": [1], "ids": [2, 3, 4], "mask": [1, 0, 1], "logprobs": [-1.0, 0.0, -1.0]}
    turns = [
        Turn("first", "", group="g", seat=str(episode), reward=reward, **tokens)
        for episode, (count, reward) in enumerate(episodes)
        for _ in range(count)
    ]
    samples = to_samples(turns, join=True)
    for sample in samples:
        sample.extras = {"old_log_probs": sample.logprobs, "ref_log_prob": sample.logprobs}
        if values is not None:
            sample.extras["values"] = np.full(3, values, dtype=np.float32)
    config = verls_algorithm().copy()
    config.merge_with({"adv_estimator": "arena_grpo", **algorithm})
    assign_advantages(turns, samples, functools.partial(estimate_with_verl, config, len(episodes), std_floor=std_floor))
    return turns, samples


@pytest.mark.parametrize(("estimator", "size"), [("arena_grpo", 1), ("grpo", 1), ("rloo", 2), ("opo", None)])
def test_an_episode_counts_once_in_its_group_however_often_its_role_spoke(estimator, size):
    turns, samples = assigned([(9, 1.0), (1, -1.0)], adv_estimator=estimator, norm_adv_by_std_in_grpo=False)
    # OPO's baseline weighs each episode by its length.
    expected = [size] * 9 + [-size] if size else [0.2] * 9 + [-1.8]
    assert [turn.advantage for turn in turns] == pytest.approx(expected)
    assert samples[-1].advantages.tolist() == pytest.approx([expected[-1], 0, expected[-1]])


@pytest.mark.parametrize("estimator", ["arena_grpo", "grpo"])
@pytest.mark.parametrize(("reward", "size"), [(1.0, 1 / (2**0.5 + 0.25)), (0.01, 0.01 / (0.01 * 2**0.5 + 0.25))])
def test_a_floor_under_the_deviation_keeps_small_credits_small(estimator, reward, size):
    turns, _ = assigned([(1, reward), (1, -reward)], std_floor=0.25, adv_estimator=estimator)
    assert [turn.advantage for turn in turns] == pytest.approx([size, -size], rel=1e-3)


@pytest.mark.parametrize("algorithm", [{"adv_estimator": "rloo"}, {"norm_adv_by_std_in_grpo": False}])
def test_a_floor_changes_nothing_where_no_group_is_divided(algorithm):
    floored, plain = (assigned([(1, 1.0), (1, 0.0)], std_floor=floor, **algorithm)[0] for floor in (0.25, 0.0))
    assert [turn.advantage for turn in floored] == [turn.advantage for turn in plain]


@pytest.mark.parametrize(
    ("credit", "floor"),
    [
        ({"name": "doubly_robust"}, 0.25),
        ({"name": "doubly_robust", "std_floor": 0}, 0),
        ({"name": "shared"}, 0),
        ({"std_floor": 0.5}, 0.5),
    ],
)
def test_only_doubly_robust_credit_has_a_floor_by_default(credit, floor):
    assert std_floor_of(settings(credit=credit)) == floor


def test_a_kl_penalty_of_zero_leaves_the_advantages_as_they_are():
    turns, _ = assigned([(5, 1.0), (1, -1.0)], use_kl_in_reward=True)
    assert [turn.advantage for turn in turns] == pytest.approx([0.707] * 5 + [-0.707], abs=1e-3)


def test_a_critics_returns_run_through_an_episodes_turns_and_pass_over_a_tools_tokens():
    _, samples = assigned([(2, 1.0), (1, 0.0)], values=0.3, adv_estimator="gae", gamma=0.5, lam=1.0)
    returns = [sample.extras["returns"].tolist() for sample in samples]
    assert np.allclose(returns, [[0.125, 0, 0.25], [0.5, 0, 1], [0, 0, 0]])


def test_rows_are_sorted_by_what_their_groups_can_teach():
    groups = sort_groups([1, 0, 0.35, 0.35, 5, 2, math.nan], "aabbcdd")
    assert (groups.varied, groups.flat, groups.lone) == ([[0, 1]], [[2, 3]], [4, 5])
    assert groups.rows_without_signal == [2, 3, 4, 5]


def test_constant_and_cosine_equal_verls_and_linear_falls_to_zero():
    for kind in ("constant", "cosine"):
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.5)
        verls = (
            get_constant_schedule_with_warmup(optimizer, 3)
            if kind == "constant"
            else get_cosine_schedule_with_warmup(optimizer, 3, 10, min_lr_ratio=0.1)
        )
        for updates in range(10):
            assert Schedule(kind, 0.5, 10, 3, 0.1).lr(updates) == pytest.approx(verls.get_last_lr()[0])
            optimizer.step()
            verls.step()
    assert [Schedule("linear", 1, 6, warmup=2).lr(n) for n in range(8)] == [0, 0.5, 1, 0.75, 0.5, 0.25, 0, 0]
