"""One policy's update from its turns, on verl's own log-prob passes, estimators and loss."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import Any

import torch
from transfer_queue import KVBatchMeta
from verl.trainer.ppo.v1 import PPOTrainerSync
from verl.utils.debug import marked_timer
from verl.utils.metric import reduce_metrics

from verl_arena.episode import Turn
from verl_arena.plugins.advantages import GROUP_RELATIVE, groups_of, is_flat
from verl_arena.plugins.batches import clear, columns_of, put_turns, read, select, write
from verl_arena.plugins.loss import GAP, ON_POLICY, TOKENS

# Columns with a value for each response token, which verl's padding would copy from a row of another length.
_PER_TOKEN = {"old_log_probs", "ref_log_prob", "advantages", "returns", "rollout_is_weights", "values"}


class PolicyUpdates(PPOTrainerSync):
    """The part of the trainer that works on TransferQueue batches."""

    valued: list[KVBatchMeta]
    """With a critic: the step's batches so far, kept for its update."""
    _primed = False

    def update_policy(self, policy: str, turns: Sequence[Turn], lr: float) -> dict[str, float]:
        """Write each turn's advantage, and update the policy if there is anything to learn."""
        actor, upstream = self.config.actor_rollout_ref.actor, dict[str, Any]()
        self.actor_rollout_wg.select_policy(policy, lr)
        batch, on_policy = put_turns(turns), self._on_policy()
        metrics = {"grad_norm": 0.0, "entropy": -sum(sum(t.logprobs) for t in turns) / sum(t.tokens for t in turns)}
        try:
            if not on_policy:
                metrics["logprob_gap"] = self._old_log_probs(batch, turns, upstream)
            if self.use_reference_policy:
                self._prime(turns[0])
                with marked_timer("ref", self.timing_raw), self._padded(batch) as padded:
                    self._compute_ref_log_prob(padded, upstream)
            if self.use_critic:
                with marked_timer("values", self.timing_raw), self._padded(batch) as padded:
                    self._compute_values(padded, upstream)
            with marked_timer("adv", self.timing_raw):
                moving, counts = self._write_advantages(batch, turns, upstream)
            regularised = actor.use_kl_loss or actor.entropy_coeff != 0
            metrics |= counts | {"signal": fmean(moving), "updated": float(any(moving) or regularised)}
            if metrics["updated"]:
                needed = moving if self._rows_add_up() and not regularised else [True] * len(turns)
                with marked_timer("update_actor", self.timing_raw):
                    steps = [
                        self._optimizer_step(policy, lr, batch, rows, needed, sum(turns[row].tokens for row in rows))
                        for rows in self._mini_batches(len(turns)) * actor.ppo_epochs
                    ]
                upstream |= {name: fmean(step[name] for step in steps) for name in steps[0]}
                metrics.setdefault("logprob_gap", upstream.pop(GAP, 0.0))
            elif on_policy:
                metrics["logprob_gap"] = self._old_log_probs(select(batch, [0]), turns[:1], {})
        finally:
            if self.use_critic:
                self.valued.append(batch)
            else:
                clear(batch.keys)
        # verl's gap in probabilities is near zero whatever is wrong; `logprob_gap` replaces it.
        dropped = ("training/", "rollout_corr/") if on_policy else ("training/",)
        kept = {k.removeprefix("actor/"): float(v) for k, v in upstream.items() if not k.startswith(dropped)}
        return metrics | kept | {"lr": lr}

    def _prime(self, turn: Turn) -> None:
        """Make sure that the model's first pass ever is one with the adapters on.

        FSDP2 takes the gradients' dtype from the weights that are trainable in that pass, and the reference pass
        freezes them all. A bf16 update would then hand bf16 gradients to fp32 weights.
        """
        if not self._primed:
            alone = put_turns([turn])
            with self._padded(alone) as padded:
                padded.extra_info.update(calculate_entropy=False, compute_loss=False, temperature=turn.temperature)
                self.actor_rollout_wg.compute_log_prob(padded)
            clear(alone.keys)
            self._primed = True

    def _on_policy(self) -> bool:
        """With one optimizer step, the old log-probs are the update's own, unless the advantages need them before."""
        actor, algorithm = self.config.actor_rollout_ref.actor, self.config.algorithm
        one_step = actor.ppo_epochs == 1 and actor.ppo_mini_batch_size == self.config.data.train_batch_size
        correction = algorithm.rollout_correction or {}
        return one_step and not (
            algorithm.use_kl_in_reward or correction.get("rollout_is") or correction.get("rollout_rs")
        )

    def _rows_add_up(self) -> bool:
        """Whether the loss is a sum over rows, to which one without an advantage adds nothing."""
        actor = self.config.actor_rollout_ref.actor
        by_longest_row = actor.loss_agg_mode == "seq-mean-token-sum-norm" and actor.loss_scale_factor is None
        return actor.policy_loss.loss_mode == "vanilla" and not by_longest_row

    def _mini_batches(self, rows: int) -> list[range]:
        """As many as a single-turn run would have, however many turns there are: a surplus turn gets no step alone."""
        count = self.config.data.train_batch_size // self.config.actor_rollout_ref.actor.ppo_mini_batch_size
        count = min(count, rows)
        return [range(rows * part // count, rows * (part + 1) // count) for part in range(count)]

    @contextmanager
    def _padded(self, batch: KVBatchMeta) -> Iterator[KVBatchMeta]:
        """The batch balanced over the ranks, with padding rows that count for nothing."""
        padded = self._balance_batch(select(batch, **batch.extra_info), {})
        padding = sorted(set(padded.keys) - set(batch.keys))
        try:
            if padding:
                copied = sorted(_PER_TOKEN & columns_of(padding[0]))
                write(padding, {name: [torch.zeros(1)] * len(padding) for name in copied})
            yield padded
        finally:
            if padding:
                clear(padding)

    def _get_required_batch_multiple(self, dp_size: int) -> int:
        config = self.config.actor_rollout_ref
        if config.actor.use_dynamic_bsz:
            return dp_size
        sizes = config.actor.ppo_micro_batch_size_per_gpu, config.rollout.log_prob_micro_batch_size_per_gpu
        return dp_size * math.lcm(*sizes, (self.use_critic and self.config.critic.ppo_micro_batch_size_per_gpu) or 1)

    def _old_log_probs(self, batch: KVBatchMeta, turns: Sequence[Turn], upstream: dict[str, Any]) -> float:
        """Returns their largest difference from the sampler's."""
        with marked_timer("old_log_prob", self.timing_raw), self._padded(batch) as padded:
            self._compute_old_log_prob(padded, upstream)
        return max(
            float(((row - torch.tensor(turn.logprobs)) * torch.tensor(turn.mask)).abs().max())
            for row, turn in zip(read(batch.keys, "old_log_probs")["old_log_probs"], turns, strict=True)
        )

    def _write_advantages(
        self, batch: KVBatchMeta, turns: Sequence[Turn], upstream: dict[str, Any]
    ) -> tuple[list[bool], dict[str, float]]:
        """Returns which turns have an advantage, and counts of those that cannot."""
        self._compute_advantage(select(batch), upstream)
        paid = "token_level_rewards" if self.config.algorithm.use_kl_in_reward else "rm_scores"
        data = read(batch.keys, "advantages", paid)
        rewards = torch.stack([row.sum() for row in data[paid]])
        advantages, groups = data["advantages"], groups_of(turn.group for turn in turns)
        flat = [group for group in groups if is_flat(rewards[group])]
        rounded = [row for group in flat for row in group if advantages[row].any()]
        if rounded and self.config.algorithm.adv_estimator in GROUP_RELATIVE:
            write([batch.keys[row] for row in rounded], {"advantages": [advantages[row].zero_() for row in rounded]})
        for turn, row in zip(turns, advantages, strict=True):
            turn.advantage = float((row * torch.tensor(turn.mask)).sum()) / turn.tokens
        counts = {"flat_groups": sum(len(g) > 1 for g in flat), "lone_turns": sum(len(g) == 1 for g in groups)}
        return [bool(row.any()) for row in advantages], dict(counts)

    def _optimizer_step(
        self, policy: str, lr: float, batch: KVBatchMeta, rows: range, needed: Sequence[bool], tokens: int
    ) -> dict[str, float]:
        """The rows that are not needed are left out, and still count in the loss's normaliser."""
        actor = self.config.actor_rollout_ref.actor
        self.actor_rollout_wg.select_policy(policy, lr)
        with self._padded(select(batch, [row for row in rows if needed[row]] or rows[:1])) as step:
            step.extra_info.update(
                {ON_POLICY: self._on_policy(), TOKENS: tokens},
                calculate_entropy=actor.calculate_entropy or actor.entropy_coeff != 0,
                global_batch_size=len(rows),
                mini_batch_size=len(step),
                temperature=self.config.actor_rollout_ref.rollout.temperature,
            )
            return reduce_metrics(self.actor_rollout_wg.update_actor(step)["metrics"])
