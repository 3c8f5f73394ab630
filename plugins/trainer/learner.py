"""The loop's `Learner` on verl: one model's FSDP workers, its critic and its samplers."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from verl_arena.plugins.trainer.actor import Actor
from verl_arena.plugins.trainer.critic import Critic
from verl_arena.plugins.trainer.options import UpdateOptions
from verl_arena.plugins.trainer.setup import ModelTrainer
from verl_arena.training.interfaces import Metrics, Timer
from verl_arena.training.samples import Sample


class VerlLearner(ABC):
    """It updates every kind of policy in one way. Subclasses only differ in how they store and send the weights."""

    def __init__(self, trainer: ModelTrainer, pull: float, timed: Timer) -> None:
        """`trainer` has been set up by verl."""
        # Policies differ in neither of the two options that are read here.
        options = UpdateOptions.from_config(trainer.config)
        self.joins_turns = options.joins_turns
        self.actor_of = functools.cache(
            lambda policy: Actor(self._workers, policy, UpdateOptions.from_config(trainer.config, policy), pull, timed)
        )
        self._critic = Critic(trainer.critic_wg, options.rows_multiple, timed) if trainer.use_critic else None
        self._trainer = trainer
        self._workers = trainer.actor_rollout_wg
        self._samplers = trainer.samplers

    def annotate(self, policy: str, samples: Sequence[Sample]) -> Metrics:
        metrics = self.actor_of(policy).annotate(samples)
        if self._critic:
            self._critic.annotate(samples)
        return metrics

    def update_policy(self, policy: str, samples: Sequence[Sample], lr: float) -> Metrics:
        metrics = self.actor_of(policy).update(samples, lr)
        if metrics["updated"]:
            self._note_update(policy)
        if self._trainer.shares_devices:
            self._workers.release_memory()
        return metrics

    def finish_updates(self) -> Metrics:
        return self._critic.update() if self._critic else {}

    def sleep_samplers(self) -> None:
        self._samplers.sleep_samplers()

    def wake_samplers(self) -> None:
        self._workers.release_memory()
        with self._samplers.waking():
            self._send_changes()
            # Gathering full weights has filled the workers' cache again, and the KV cache comes next.
            self._workers.release_memory()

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

    @abstractmethod
    def _note_update(self, policy: str) -> None: ...

    @abstractmethod
    def _send_changes(self) -> None: ...
