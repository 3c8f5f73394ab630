"""The plainest update, sent straight to a lone CPU rank.

TransferQueue and nested columns cost milliseconds a row, which is more than a small model's pass. The gradient is that
of `PolicyUpdate`.
"""

from collections.abc import Sequence

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from torch.nn.utils.rnn import pad_sequence
from verl.trainer.ppo.v1 import PPOTrainerSync
from verl.utils import tensordict_utils as tu
from verl.utils.debug import marked_timer
from verl.utils.metric import reduce_metrics

from verl_arena.plugins.cpu.jagged import jagged
from verl_arena.plugins.moves import fork_cell
from verl_arena.plugins.names import FORKS, GAP, ON_POLICY, PULL, SHARE_PREFIXES, STALE, TEMPERATURE, TOKENS
from verl_arena.plugins.trainer.rows import Row, as_rows, estimate, merge_equal, row_tokens
from verl_arena.plugins.trainer.update import is_on_policy, pull_on, sampled_entropy, stale_weight_limit
from verl_arena.types.turn import Turn


def can_go_direct(trainer: PPOTrainerSync) -> bool:
    """Whether the loss is linear in the advantages, and needs no other pass."""
    config = trainer.config
    actor = config.actor_rollout_ref.actor
    alone = config.trainer.device == "cpu" and trainer.actor_rollout_wg.world_size == 1 and actor.use_dynamic_bsz
    one_pass = is_on_policy(config) and not (trainer.use_reference_policy or trainer.use_critic)
    return alone and one_pass and _is_plain_grpo(config)


def update_directly(trainer: PPOTrainerSync, policy: str, lr: float, turns: Sequence[Turn]) -> dict[str, float] | None:
    """None, with the policy unchanged, if there is nothing to learn."""
    with marked_timer("adv", trainer.timing_raw):
        counts = estimate(turns, trainer.config.algorithm)
    pull = pull_on(turns, trainer.config)
    rows = as_rows(turns, trainer.config)
    counts["row_tokens"] = row_tokens(rows)
    rows = [row for row in rows if any(row.advantages) or (pull and row.allowed)]
    if not rows:
        return None

    with marked_timer("update_actor", trainer.timing_raw):
        batch = _batch(merge_equal(rows))
        tu.assign_non_tensor(
            batch,
            **{ON_POLICY: True, SHARE_PREFIXES: True, TOKENS: sum(turn.tokens for turn in turns), PULL: pull},
            **{STALE: stale_weight_limit(turns, trainer.config)},
            calculate_entropy=False,
            global_batch_size=len(turns),
            mini_batch_size=len(batch),
            temperature=trainer.config.actor_rollout_ref.rollout.temperature,
        )
        trainer.actor_rollout_wg.select_policy(policy, lr)
        verls = reduce_metrics(trainer.actor_rollout_wg.update_actor(batch)["metrics"])
    own = {"entropy": sampled_entropy(turns), **counts, "updated": 1.0, "logprob_gap": float(verls.pop(GAP))}
    return own | {name.removeprefix("actor/"): float(value) for name, value in verls.items()} | {"lr": lr}


def _batch(rows: Sequence[Row]) -> TensorDict:
    """Only the columns whose lengths verl reads are nested."""
    mask, logprobs, advantages = (
        pad_sequence([torch.tensor(getattr(row, name)) for row in rows], batch_first=True)
        for name in ("mask", "logprobs", "advantages")
    )
    columns = {
        "prompts": jagged([row.prompt_ids for row in rows]),
        "responses": jagged([row.ids for row in rows]),
        "input_ids": jagged([row.prompt_ids + row.ids for row in rows]),
        "position_ids": jagged([range(len(row.prompt_ids) + len(row.ids)) for row in rows]),
        "response_mask": mask,
        "loss_mask": mask,
        "rollout_log_probs": logprobs,
        "advantages": advantages,
        TEMPERATURE: torch.tensor([row.temperature for row in rows], dtype=torch.float32),
    }
    if any(row.allowed for row in rows):
        columns[FORKS] = jagged([fork_cell(row.allowed, row.copies) for row in rows])
    batch = TensorDict(columns, batch_size=len(rows))
    tu.assign_non_tensor(batch, max_response_len=mask.shape[1])
    return batch


def _is_plain_grpo(config: DictConfig) -> bool:
    actor = config.actor_rollout_ref.actor
    choices = (config.algorithm.adv_estimator, actor.policy_loss.loss_mode, actor.loss_agg_mode)
    return choices == ("arena_grpo", "vanilla", "token-mean") and not (actor.entropy_coeff or actor.calculate_entropy)
