"""The loop's `Learner` on verl: one model's FSDP workers, its critic and its samplers."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from verl.trainer.ppo.v1 import PPOTrainerSync

from verl_arena.episode import Turn
from verl_arena.plugins.rollout import wake_with_adapters
from verl_arena.plugins.trainer.batches import clear, put_turns
from verl_arena.plugins.trainer.critic import Critic
from verl_arena.plugins.trainer.direct import can_go_direct, update_directly
from verl_arena.plugins.trainer.passes import Passes
from verl_arena.plugins.trainer.update import PolicyUpdate
from verl_arena.policies.adapters import Adapter
from verl_arena.storage.checkpoint import PolicyState


class VerlLearner:
    def __init__(self, trainer: PPOTrainerSync) -> None:
        """`trainer` has been set up by verl."""
        self.adapters: dict[str, Adapter] = {}
        """Each policy's weights as they are now."""
        self._trainer = trainer
        self._workers = trainer.actor_rollout_wg
        self._passes = Passes(trainer)
        self._critic = Critic(trainer, self._passes) if trainer.use_critic else None
        self._shape = self._live_adapter()
        self._unsent: set[str] = set()

    def adapter_shape(self) -> Adapter:
        return self._shape

    def add_policy(self, policy: str, state: PolicyState) -> None:
        self._workers.add_policy(policy, state)
        self.adapters[policy] = Adapter(self._shape.config, state.adapter.weights)
        self._unsent.add(policy)

    def policy_state(self, policy: str) -> PolicyState:
        self._workers.select_policy(policy)
        return self._workers.gather_policy(with_optimizer=True)[0]

    def update_policy(self, policy: str, turns: Sequence[Turn], lr: float) -> dict[str, float]:
        direct = update_directly(self._trainer, policy, lr, turns) if can_go_direct(self._trainer) else None
        metrics = direct or self._update_through_queue(policy, turns, lr)
        if metrics["updated"]:
            self.adapters[policy] = self._live_adapter()
            self._unsent.add(policy)
        return metrics

    def finish_updates(self) -> dict[str, float]:
        metrics = self._critic.update() if self._critic else {}
        for first, second in itertools.combinations(self.adapters, 2):
            metrics[f"distance/{first}-{second}"] = self.adapters[first].distance(self.adapters[second])
        return metrics

    def sleep_samplers(self) -> None:
        self._trainer.on_sample_end()

    def wake_samplers(self) -> None:
        self._workers.release_memory()
        servers = [replica.server_handle for replica in self._trainer.llm_server_manager.get_replicas()]
        changed = {policy: self.adapters[policy] for policy in sorted(self._unsent)}
        wake_with_adapters(servers, changed, asleep=self._trainer.config.actor_rollout_ref.rollout.free_cache_engine)
        self._unsent.clear()

    def save(self, checkpoint: Path, step: int) -> None:
        if self._critic:
            self._critic.save(checkpoint, step)

    def load(self, checkpoint: Path) -> None:
        if self._critic:
            self._critic.load(checkpoint)

    def _update_through_queue(self, policy: str, turns: Sequence[Turn], lr: float) -> dict[str, float]:
        batch = put_turns(turns)
        try:
            return PolicyUpdate(self._trainer, self._passes, policy, lr, turns, batch).run()
        finally:
            if self._critic:
                self._critic.keep(batch)
            else:
                clear(batch.keys)

    def _live_adapter(self) -> Adapter:
        return self._workers.gather_policy()[0].adapter
