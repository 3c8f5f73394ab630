"""The loop's `Learner` on verl: one model's FSDP workers, its critic and its samplers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from verl_arena.errors import ArenaError
from verl_arena.plugins.host_config import HOSTS
from verl_arena.plugins.trainer.batches import clear, put_turns
from verl_arena.plugins.trainer.critic import Critic
from verl_arena.plugins.trainer.direct import can_go_direct, update_directly
from verl_arena.plugins.trainer.model_trainer import ModelTrainer
from verl_arena.plugins.trainer.passes import Passes
from verl_arena.plugins.trainer.rows import as_rows, estimate, needs_rows
from verl_arena.plugins.trainer.update import PolicyUpdate
from verl_arena.plugins.whole_logits import NEEDS_WHOLE_LOGITS, has_whole_logits
from verl_arena.types.turn import Turn


class VerlLearner(ABC):
    def __init__(self, trainer: ModelTrainer) -> None:
        """`trainer` has been set up by verl."""
        self._trainer = trainer
        self._workers = trainer.actor_rollout_wg
        self._samplers = trainer.samplers
        self._passes = Passes(trainer)
        self._critic = Critic(trainer, self._passes) if trainer.use_critic else None

    def update_policy(self, policy: str, turns: Sequence[Turn], lr: float) -> dict[str, float]:
        if any(turn.allowed for turn in turns) and not has_whole_logits(self._trainer.config):
            raise ArenaError(NEEDS_WHOLE_LOGITS)
        direct = update_directly(self._trainer, policy, lr, turns) if can_go_direct(self._trainer) else None
        metrics = direct or self._update_through_queue(policy, turns, lr)
        if metrics["updated"]:
            self._note_update(policy)
        if HOSTS in self._trainer.config:
            # Another model may come next on these GPUs.
            self._workers.release_memory()
        return metrics

    def finish_updates(self) -> dict[str, float]:
        return self._critic.update() if self._critic else {}

    def sleep_samplers(self) -> None:
        self._samplers.sleep_samplers()

    def wake_samplers(self) -> None:
        self._workers.release_memory()
        with self._samplers.waking():
            self._send_changes()

    @abstractmethod
    def write_policy(self, policy: str, folder: Path) -> None: ...

    @abstractmethod
    def hold_snapshots(self, folders: Mapping[str, Path]) -> None: ...

    def save(self, checkpoint: Path, step: int) -> None:
        if self._critic:
            self._critic.save(checkpoint, step)

    def load(self, checkpoint: Path) -> None:
        if self._critic:
            self._critic.load(checkpoint)

    def _update_through_queue(self, policy: str, turns: Sequence[Turn], lr: float) -> dict[str, float]:
        config, counts = self._trainer.config, {}
        if needs_rows(turns, config):
            counts = estimate(turns, config.algorithm)
            turns = as_rows(turns, config)
        batch = put_turns(turns)
        try:
            return PolicyUpdate(self._trainer, self._passes, policy, lr, turns, batch).run() | counts
        finally:
            if self._critic:
                self._critic.keep(batch)
            else:
                clear(batch.keys)

    @abstractmethod
    def _note_update(self, policy: str) -> None: ...

    @abstractmethod
    def _send_changes(self) -> None: ...
