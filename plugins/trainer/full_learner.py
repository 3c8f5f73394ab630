"""The learner of one fully fine-tuned policy. Its workers write to the run folder themselves."""

from collections.abc import Mapping
from pathlib import Path

from verl_arena.plugins.rollout.samplers import Samplers
from verl_arena.plugins.trainer.learner import VerlLearner
from verl_arena.plugins.trainer.setup import ModelTrainer
from verl_arena.training.interfaces import Timer


class FullLearner(VerlLearner):
    def __init__(self, trainer: ModelTrainer, pull: float, timed: Timer, snapshots: Samplers | None = None) -> None:
        """`snapshots` are the samplers for a league's opponent."""
        super().__init__(trainer, pull, timed)
        self._policy = trainer.instance.name
        self._buckets = self._workers.weight_buckets()[0]
        self._unsent = True
        self._snapshots = snapshots
        self._held: str | None = None

    def write_policy(self, policy: str, folder: Path) -> None:
        self._workers.save_weights(str(folder))

    def hold_snapshots(self, folders: Mapping[str, Path]) -> None:
        for name, folder in folders.items():
            if self._snapshots and name != self._held:
                self._snapshots.load_folder(name, folder)
                self._held = name

    def save(self, checkpoint: Path, step: int) -> None:
        super().save(checkpoint, step)
        self.write_policy(self._policy, checkpoint / "policies" / self._policy)
        self._workers.save_optimizer(str(checkpoint / "optimizer" / self._policy))

    def load(self, checkpoint: Path) -> None:
        super().load(checkpoint)
        self._workers.load_full(*(str(checkpoint / part / self._policy) for part in ("policies", "optimizer")))

    def _note_update(self, policy: str) -> None:
        self._unsent = True

    def _send_changes(self) -> None:
        if self._unsent:
            buckets = (self._workers.share_weights(names, self._samplers.nodes)[0] for names in self._buckets)
            self._samplers.send_weights(self._policy, buckets)
        self._unsent = False
