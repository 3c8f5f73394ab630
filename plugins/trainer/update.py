"""One policy's update from its turns, on verl's own log-prob passes, estimators and loss."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from transfer_queue import KVBatchMeta
from verl.trainer.ppo.v1 import PPOTrainerSync
from verl.utils.metric import reduce_metrics

from verl_arena.plugins.advantages import GROUP_RELATIVE, sort_groups
from verl_arena.plugins.names import GAP, ON_POLICY, PULL, STALE, TOKENS
from verl_arena.plugins.trainer.batches import read, select, write
from verl_arena.plugins.trainer.passes import Passes
from verl_arena.plugins.trainer.rows import Row, row_tokens
from verl_arena.types.turn import Turn


class PolicyUpdate:
    def __init__(
        self, trainer: PPOTrainerSync, passes: Passes, policy: str, lr: float, turns: Sequence[Turn], batch: KVBatchMeta
    ) -> None:
        """`batch` holds a row for each of the turns. Those that are a `Row` have their advantages already."""
        self._trainer = trainer
        self._config = trainer.config
        self._actor = trainer.config.actor_rollout_ref.actor
        self._passes = passes
        self._policy = policy
        self._lr = lr
        self._turns = turns
        self._batch = batch
        self._on_policy = is_on_policy(trainer.config)
        self._pull = pull_on(turns, trainer.config)
        self._verls_metrics: dict[str, Any] = {}

    def run(self) -> dict[str, float]:
        """Write each turn's advantage, and update the policy if there is anything to learn."""
        self._select_policy()
        metrics = {"grad_norm": 0.0, "entropy": sampled_entropy(self._turns), "row_tokens": row_tokens(self._turns)}
        if not self._on_policy:
            metrics["logprob_gap"] = self._logprob_gap(self._batch, self._turns, self._verls_metrics)
        if self._trainer.use_reference_policy:
            self._passes.prime(self._turns[0])
            self._passes.reference_log_probs(self._batch, self._verls_metrics)
        if self._trainer.use_critic:
            self._passes.values(self._batch, self._verls_metrics)
        with self._passes.timed("adv"):
            has_advantage, counts = self._write_advantages()

        regularised = self._actor.use_kl_loss or self._actor.entropy_coeff != 0 or self._pull > 0
        metrics |= counts
        metrics["signal"] = fmean(has_advantage)
        metrics["updated"] = float(any(has_advantage) or regularised)
        if metrics["updated"]:
            can_skip = _rows_add_up(self._actor) and not regularised
            self._optimize(needed=has_advantage if can_skip else [True] * len(self._turns))
            metrics.setdefault("logprob_gap", self._verls_metrics.pop(GAP, 0.0))
        elif self._on_policy:
            # One row is enough to notice a sampler that has drifted.
            metrics["logprob_gap"] = self._logprob_gap(select(self._batch, [0]), self._turns[:1], {})
        return metrics | self._kept_metrics() | {"lr": self._lr}

    def _select_policy(self) -> None:
        self._trainer.actor_rollout_wg.select_policy(self._policy, self._lr)

    def _logprob_gap(self, batch: KVBatchMeta, turns: Sequence[Turn], metrics: dict[str, Any]) -> float:
        """Write the old log-probs, and return their largest difference from the sampler's."""
        self._passes.old_log_probs(batch, metrics)
        rows = read(batch.keys, "old_log_probs")["old_log_probs"]
        gaps = []
        for row, turn in zip(rows, turns, strict=True):
            difference = (row - torch.tensor(turn.logprobs)) * torch.tensor(turn.mask)
            gaps.append(float(difference.abs().max()))
        return max(gaps)

    def _write_advantages(self) -> tuple[list[bool], dict[str, float]]:
        """Returns which turns have an advantage, and counts of those that cannot."""
        keys = self._batch.keys
        self._passes.advantages(self._batch, self._verls_metrics)
        if given := [torch.tensor(row.advantages) for row in self._turns if isinstance(row, Row)]:
            write(keys, {"advantages": given})
            return [bool(row.any()) for row in given], {}
        paid = "token_level_rewards" if self._config.algorithm.use_kl_in_reward else "rm_scores"
        columns = read(keys, "advantages", paid)
        advantages = columns["advantages"]
        rewards = torch.stack([row.sum() for row in columns[paid]])

        groups = sort_groups(rewards, [turn.group for turn in self._turns])
        rounded = [row for row in groups.rows_without_signal if advantages[row].any()]
        if rounded and self._config.algorithm.adv_estimator in GROUP_RELATIVE:
            write([keys[row] for row in rounded], {"advantages": [advantages[row].zero_() for row in rounded]})

        for turn, row in zip(self._turns, advantages, strict=True):
            turn.advantage = float((row * torch.tensor(turn.mask)).sum()) / turn.tokens
        counts: dict[str, float] = {"flat_groups": len(groups.flat), "lone_turns": len(groups.lone)}
        return [bool(row.any()) for row in advantages], counts

    def _optimize(self, needed: Sequence[bool]) -> None:
        with self._passes.timed("update_actor"):
            steps = [self._optimizer_step(rows, needed) for rows in self._mini_batches() * self._actor.ppo_epochs]
        for name in steps[0]:
            self._verls_metrics[name] = fmean(step[name] for step in steps)

    def _mini_batches(self) -> list[range]:
        """As many as a single-turn run would have, however many turns there are: a surplus turn gets no step alone."""
        rows = len(self._turns)
        count = min(rows, self._config.data.train_batch_size // self._actor.ppo_mini_batch_size)
        return [range(rows * part // count, rows * (part + 1) // count) for part in range(count)]

    def _optimizer_step(self, rows: range, needed: Sequence[bool]) -> dict[str, float]:
        """The rows that are not needed are left out, and still count in the loss's normaliser."""
        self._select_policy()
        used = [row for row in rows if needed[row]] or rows[:1]
        tokens = sum(self._turns[row].tokens for row in rows)
        limit = stale_weight_limit(self._turns, self._config)
        with self._passes.padded(select(self._batch, used)) as step:
            step.extra_info.update(
                {ON_POLICY: self._on_policy, TOKENS: tokens, PULL: self._pull, STALE: limit},
                calculate_entropy=self._actor.calculate_entropy or self._actor.entropy_coeff != 0,
                global_batch_size=len(rows),
                mini_batch_size=len(step),
                temperature=self._config.actor_rollout_ref.rollout.temperature,
            )
            return reduce_metrics(self._trainer.actor_rollout_wg.update_actor(step)["metrics"])

    def _kept_metrics(self) -> dict[str, float]:
        # verl's gap in probabilities is near zero whatever is wrong; `logprob_gap` replaces it.
        dropped = ("training/", "rollout_corr/") if self._on_policy else ("training/",)
        return {
            name.removeprefix("actor/"): float(value)
            for name, value in self._verls_metrics.items()
            if not name.startswith(dropped)
        }


def sampled_entropy(turns: Sequence[Turn]) -> float:
    """Minus the mean log-probability. The exact figure replaces it where a pass computes that."""
    return -sum(sum(turn.logprobs) for turn in turns) / sum(turn.tokens for turn in turns)


def pull_on(turns: Sequence[Turn], config: DictConfig) -> float:
    """`arena.game.pull`, if any of the turns chose among moves."""
    return OmegaConf.select(config, "arena.game.pull", default=0.0) if any(turn.allowed for turn in turns) else 0.0


def stale_weight_limit(turns: Sequence[Turn], config: DictConfig) -> float:
    """0 for turns that the present weights sampled, and where the config has verl weigh them in its own way."""
    correction = config.algorithm.rollout_correction or {}
    if correction.get("rollout_is") or not any(turn.lag for turn in turns):
        return 0.0
    return float(correction.get("rollout_is_threshold", 2.0))


def is_on_policy(config: DictConfig) -> bool:
    """With one optimizer step, the old log-probs are the update's own, unless the advantages need them before."""
    actor = config.actor_rollout_ref.actor
    one_step = actor.ppo_epochs == 1 and actor.ppo_mini_batch_size == config.data.train_batch_size
    correction = config.algorithm.rollout_correction or {}
    needed_before = config.algorithm.use_kl_in_reward or correction.get("rollout_is") or correction.get("rollout_rs")
    return one_step and not needed_before


def _rows_add_up(actor: DictConfig) -> bool:
    """Whether the loss is a sum over rows, to which one without an advantage adds nothing."""
    by_longest_row = actor.loss_agg_mode == "seq-mean-token-sum-norm" and actor.loss_scale_factor is None
    return actor.policy_loss.loss_mode == "vanilla" and not by_longest_row
