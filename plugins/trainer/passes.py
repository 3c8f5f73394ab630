"""verl's passes over a batch of the live policy's turns. Each writes a column into the batch."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from omegaconf import DictConfig
from transfer_queue import KVBatchMeta
from verl.trainer.ppo.v1 import PPOTrainerSync
from verl.utils.debug import marked_timer

from verl_arena.plugins.moves import fork_cell
from verl_arena.plugins.names import FORKS
from verl_arena.plugins.trainer.batches import clear, columns_of, put_turns, select, write
from verl_arena.types.turn import Turn

# Columns with a value for each response token, which verl's padding would copy from a row of another length.
_PER_TOKEN = {"old_log_probs", "ref_log_prob", "advantages", "returns", "rollout_is_weights", "values"}


class Passes:
    """Each adds verl's own figures to `metrics`."""

    def __init__(self, trainer: PPOTrainerSync) -> None:
        self._trainer = trainer
        self._primed = False

    def old_log_probs(self, batch: KVBatchMeta, metrics: dict[str, Any]) -> None:
        with self.timed("old_log_prob"), self.padded(batch) as padded:
            self._trainer._compute_old_log_prob(padded, metrics)

    def reference_log_probs(self, batch: KVBatchMeta, metrics: dict[str, Any]) -> None:
        with self.timed("ref"), self.padded(batch) as padded:
            self._trainer._compute_ref_log_prob(padded, metrics)

    def values(self, batch: KVBatchMeta, metrics: dict[str, Any]) -> None:
        with self.timed("values"), self.padded(batch) as padded:
            self._trainer._compute_values(padded, metrics)

    def advantages(self, batch: KVBatchMeta, metrics: dict[str, Any]) -> None:
        self._trainer._compute_advantage(select(batch), metrics)

    def prime(self, turn: Turn) -> None:
        """Make sure that the model's first pass ever is one with the adapters on.

        FSDP2 takes the gradients' dtype from the weights that are trainable in that pass, and the reference pass
        freezes them all. A bf16 update would then hand bf16 gradients to fp32 weights.
        """
        if self._primed:
            return
        alone = put_turns([turn])
        with self.padded(alone) as padded:
            padded.extra_info.update(calculate_entropy=False, compute_loss=False, temperature=turn.temperature)
            self._trainer.actor_rollout_wg.compute_log_prob(padded)
        clear(alone.keys)
        self._primed = True

    @contextmanager
    def padded(self, batch: KVBatchMeta) -> Iterator[KVBatchMeta]:
        """The batch balanced over the ranks, with padding rows that count for nothing."""
        padded = self._trainer._balance_batch(select(batch, **batch.extra_info), {})
        padding = sorted(set(padded.keys) - set(batch.keys))
        try:
            if padding:
                blanks = dict.fromkeys(sorted(_PER_TOKEN), torch.zeros(1)) | {FORKS: torch.tensor(fork_cell({}))}
                copied = columns_of(padding[0])
                write(padding, {name: [blank] * len(padding) for name, blank in blanks.items() if name in copied})
            yield padded
        finally:
            if padding:
                clear(padding)

    def timed(self, stage: str) -> AbstractContextManager[Any]:
        return marked_timer(stage, self._trainer.timing_raw)


def rows_a_rank(config: DictConfig, with_critic: bool) -> int:
    """A rank's number of rows must be a multiple of this."""
    actor, rollout = config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout
    if actor.use_dynamic_bsz:
        return 1
    sizes = [actor.ppo_micro_batch_size_per_gpu, rollout.log_prob_micro_batch_size_per_gpu]
    if with_critic:
        sizes.append(config.critic.ppo_micro_batch_size_per_gpu or 1)
    return math.lcm(*sizes)
