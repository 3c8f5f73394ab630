"""The plainest update, sent straight to a lone CPU rank.

TransferQueue and nested columns cost milliseconds a row, which is more than a small model's pass. The gradient is that
of `PolicyUpdate`.
"""

from collections.abc import Sequence
from statistics import fmean

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch.nn.utils.rnn import pad_sequence
from verl.trainer.ppo.v1 import PPOTrainerSync
from verl.utils import tensordict_utils as tu
from verl.utils.debug import marked_timer
from verl.utils.metric import reduce_metrics

from verl_arena.episode import Turn
from verl_arena.plugins.advantages import arena_grpo, sort_groups
from verl_arena.plugins.cpu.jagged import jagged
from verl_arena.plugins.names import GAP, ON_POLICY, SHARE_PREFIXES, TEMPERATURE, TOKENS
from verl_arena.plugins.trainer.update import is_on_policy, sampled_entropy


def can_go_direct(trainer: PPOTrainerSync) -> bool:
    """Whether the loss is linear in the advantages, and needs no other pass."""
    config = trainer.config
    actor = config.actor_rollout_ref.actor
    alone = config.trainer.device == "cpu" and trainer.actor_rollout_wg.world_size == 1 and actor.use_dynamic_bsz
    one_pass = is_on_policy(config) and not (trainer.use_reference_policy or trainer.use_critic)
    return alone and one_pass and _is_plain_grpo(config)


def update_directly(trainer: PPOTrainerSync, policy: str, lr: float, turns: Sequence[Turn]) -> dict[str, float] | None:
    """None, with nothing changed, if there is nothing to learn."""
    with marked_timer("adv", trainer.timing_raw):
        rewards = torch.tensor([[turn.reward] for turn in turns], dtype=torch.float32)
        index = [turn.group for turn in turns]
        advantages = arena_grpo(rewards, torch.ones_like(rewards), index, trainer.config.algorithm)[0][:, 0].tolist()
        groups = sort_groups(rewards[:, 0], index)
    if not any(advantages):
        return None
    for turn, advantage in zip(turns, advantages, strict=True):
        turn.advantage = advantage

    with marked_timer("update_actor", trainer.timing_raw):
        batch = _batch(merge_equal_turns(turns))
        tu.assign_non_tensor(
            batch,
            **{ON_POLICY: True, SHARE_PREFIXES: True, TOKENS: sum(turn.tokens for turn in turns)},
            calculate_entropy=False,
            global_batch_size=len(turns),
            mini_batch_size=len(batch),
            temperature=trainer.config.actor_rollout_ref.rollout.temperature,
        )
        trainer.actor_rollout_wg.select_policy(policy, lr)
        verls = reduce_metrics(trainer.actor_rollout_wg.update_actor(batch)["metrics"])
    own = {
        "entropy": sampled_entropy(turns),
        "flat_groups": len(groups.flat),
        "lone_turns": len(groups.lone),
        "signal": fmean(map(bool, advantages)),
        "updated": 1.0,
        "logprob_gap": float(verls.pop(GAP)),
    }
    return own | {name.removeprefix("actor/"): float(value) for name, value in verls.items()} | {"lr": lr}


def merge_equal_turns(turns: Sequence[Turn]) -> dict[Turn, float]:
    """One of each set of equal turns that have an advantage, with the sum of their advantages."""
    leads: dict[tuple[object, ...], Turn] = {}
    sums: dict[Turn, float] = {}
    for turn in turns:
        if turn.advantage:
            lead = leads.setdefault((*map(tuple, (turn.prompt_ids, turn.ids, turn.mask)), turn.temperature), turn)
            sums[lead] = sums.get(lead, 0.0) + turn.advantage
    return sums


def _batch(advantages: dict[Turn, float]) -> TensorDict:
    """Only the columns whose lengths verl reads are nested."""
    turns = list(advantages)
    mask = pad_sequence([torch.tensor(turn.mask) for turn in turns], batch_first=True)
    columns = {
        "prompts": jagged([turn.prompt_ids for turn in turns]),
        "responses": jagged([turn.ids for turn in turns]),
        "input_ids": jagged([turn.prompt_ids + turn.ids for turn in turns]),
        "position_ids": jagged([range(len(turn.prompt_ids) + len(turn.ids)) for turn in turns]),
        "response_mask": mask,
        "loss_mask": mask,
        "rollout_log_probs": pad_sequence([torch.tensor(turn.logprobs) for turn in turns], batch_first=True),
        "advantages": torch.tensor(list(advantages.values()))[:, None] * mask,
        TEMPERATURE: torch.tensor([turn.temperature for turn in turns], dtype=torch.float32),
    }
    batch = TensorDict(columns, batch_size=len(turns))
    tu.assign_non_tensor(batch, max_response_len=mask.shape[1])
    return batch


def _is_plain_grpo(config: DictConfig) -> bool:
    actor = config.actor_rollout_ref.actor
    choices = (config.algorithm.adv_estimator, actor.policy_loss.loss_mode, actor.loss_agg_mode)
    return choices == ("arena_grpo", "vanilla", "token-mean") and not (actor.entropy_coeff or actor.calculate_entropy)
