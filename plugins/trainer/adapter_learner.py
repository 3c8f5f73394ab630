"""The learner of the LoRA policies on one base."""

import itertools
from collections.abc import Mapping
from pathlib import Path

from verl_arena.plugins.trainer.learner import VerlLearner
from verl_arena.plugins.trainer.setup import ModelTrainer
from verl_arena.policies.adapters import Adapter
from verl_arena.storage.checkpoint import PolicyState
from verl_arena.training.interfaces import Timer


class AdapterLearner(VerlLearner):
    def __init__(self, trainer: ModelTrainer, pull: float, timed: Timer) -> None:
        super().__init__(trainer, pull, timed)
        self.adapters: dict[str, Adapter] = {}
        """Each policy's weights as they are now."""
        self._shape = self._active_adapter()
        self._unsent: set[str] = set()
        self._snapshots: set[str] = set()

    def adapter_shape(self, policy: str) -> Adapter:
        instance = self._trainer.instance
        return self._shape.at_rank(instance.ranks.get(policy, instance.rank))

    def add_policy(self, policy: str, state: PolicyState) -> None:
        self._workers.add_policy(policy, state)
        config = self._shape.config | {"r": state.adapter.config["r"]}
        self.adapters[policy] = Adapter(config, state.adapter.weights)
        self._unsent.add(policy)

    def policy_state(self, policy: str) -> PolicyState:
        self._workers.select_policy(policy)
        return self._workers.gather_policy(with_optimizer=True)[0]

    def write_policy(self, policy: str, folder: Path) -> None:
        self.adapters[policy].save(folder)

    def finish_updates(self) -> dict[str, float]:
        metrics = super().finish_updates()
        for first, second in itertools.combinations(self.adapters, 2):
            metrics[f"distance/{first}-{second}"] = self.adapters[first].distance(self.adapters[second])
        return metrics

    def hold_snapshots(self, folders: Mapping[str, Path]) -> None:
        kept = self._snapshots & folders.keys()
        self._samplers.keep_adapters(kept | self.adapters.keys())
        for name in sorted(folders.keys() - kept):
            self._samplers.send_adapter(name, Adapter.load(folders[name]))
        self._snapshots = set(folders)

    def _note_update(self, policy: str) -> None:
        self.adapters[policy] = self._active_adapter()
        self._unsent.add(policy)

    def _send_changes(self) -> None:
        for policy in sorted(self._unsent):
            self._samplers.send_adapter(policy, self.adapters[policy])
        self._unsent.clear()

    def _active_adapter(self) -> Adapter:
        return self._workers.gather_policy()[0].adapter
