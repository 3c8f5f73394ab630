"""The estimator, the schedules, and how turns are weighted in verl's loss."""

import math
from types import SimpleNamespace

import pytest
import torch
import transfer_queue
from omegaconf import OmegaConf
from torch.nn.utils.rnn import pad_sequence
from verl.trainer.ppo.core_algos import agg_loss, compute_grpo_outcome_advantage, get_adv_estimator_fn
from verl.utils.tensordict_utils import list_of_dict_to_tensordict
from verl.utils.torch_functional import get_constant_schedule_with_warmup, get_cosine_schedule_with_warmup

from verl_arena import Turn
from verl_arena.plugins.advantages import arena_grpo, sort_groups
from verl_arena.plugins.trainer import ArenaTrainer
from verl_arena.plugins.trainer.batches import put_turns, write
from verl_arena.plugins.trainer.passes import Passes
from verl_arena.plugins.trainer.rows import Row, merge_equal
from verl_arena.policies.schedule import Schedule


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


@pytest.fixture
def queue(monkeypatch):
    """TransferQueue's rows by key, kept in this process."""
    rows = {}

    def put(keys, partition_id, fields, tags=None):
        for index, key in enumerate(keys):
            rows.setdefault(key, {}).update({name: column[index] for name, column in fields.items()})

    def get(keys, partition_id, select_fields=None):
        return list_of_dict_to_tensordict([rows[key] for key in keys])

    monkeypatch.setattr(transfer_queue, "kv_batch_put", put)
    monkeypatch.setattr(transfer_queue, "kv_batch_get", get)
    monkeypatch.setattr(transfer_queue, "kv_clear", lambda keys, partition_id: [rows.pop(key) for key in keys])
    return rows


def trainer_on(ranks):
    """Enough of the trainer for verl's own balancing."""
    trainer = object.__new__(ArenaTrainer)
    trainer.config = OmegaConf.create({"actor_rollout_ref": {"actor": {"use_dynamic_bsz": True}, "rollout": {}}})
    trainer.use_critic = False
    trainer.tokenizer = SimpleNamespace(eos_token_id=0)
    trainer.actor_rollout_wg = SimpleNamespace(_dispatch_info={"actor": list(range(ranks))})
    return trainer


@pytest.mark.parametrize(("ranks", "size"), [(1, 4), (3, 6), (7, 7)])
@pytest.mark.parametrize(("mode", "weight"), [("token-mean", 6 / 12), ("seq-mean-token-mean", 1 / 4)])
def test_a_turn_is_a_row_whatever_its_episode_and_padding_weighs_nothing(queue, ranks, size, mode, weight):
    """One episode of a 6-token turn, and one of three 2-token turns. Only the first has an advantage."""
    turns = [
        Turn("r", "", prompt_ids=[1], ids=[2] * n, mask=[1] * n, logprobs=[0.0] * n, reward=0.0) for n in (6, 2, 2, 2)
    ]
    batch = put_turns(turns)
    write(batch.keys, {"advantages": [torch.ones(6), *torch.zeros(3, 2)]})

    with Passes(trainer_on(ranks)).padded(batch) as padded:
        rows = [dict(queue[key]) for key in padded.keys]

    assert len(rows) == size
    # verl's padding copies these from the first row, whatever its length.
    for name in ("advantages", "old_log_probs"):
        assert [len(row[name]) for row in rows] == [len(row["responses"]) for row in rows]
    loss = pad_sequence([row["advantages"] for row in rows], batch_first=True)
    mask = pad_sequence([row["response_mask"] for row in rows], batch_first=True)
    assert float(agg_loss(loss, mask, mode, global_batch_size=4)) == pytest.approx(weight)
    assert list(queue) == batch.keys


def test_rows_are_sorted_by_what_their_groups_can_teach():
    groups = sort_groups(torch.tensor([1, 0, 0.35, 0.35, 5, 2, math.nan]), "aabbcdd")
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


def test_equal_turns_are_merged_with_the_sum_of_their_advantages():
    def turn(advantage, prompt=1, said=2, mask=1, temperature=1.0):
        own = {"prompt_ids": [prompt], "ids": [3, said], "mask": [1, mask], "temperature": temperature}
        return Row.of(Turn("solver", "", advantage=advantage, **own))

    others = [turn(1, prompt=9), turn(2, said=9), turn(3, mask=0), turn(4, temperature=0.5)]
    merged = merge_equal([turn(0.5), *others, turn(-2)])
    assert [(row.advantages[0], row.copies) for row in merged] == [(-1.5, 2), (1, 1), (2, 1), (3, 1), (4, 1)]
