"""PPO's critic: verl's own value model, shared by all policies. Each turn is an episode of its own to it."""

from pathlib import Path

from transfer_queue import KVBatchMeta
from verl.trainer.ppo.v1 import PPOTrainerSync
from verl.utils.metric import reduce_metrics

from verl_arena.plugins.trainer.batches import clear, join
from verl_arena.plugins.trainer.passes import Passes
from verl_arena.storage.run_folder import CRITIC


class Critic:
    def __init__(self, trainer: PPOTrainerSync, passes: Passes) -> None:
        self._workers = trainer.critic_wg
        self._temperature = trainer.config.actor_rollout_ref.rollout.temperature
        self._passes = passes
        self._batches: list[KVBatchMeta] = []

    def keep(self, batch: KVBatchMeta) -> None:
        """Take over a policy's batch until the next update."""
        self._batches.append(batch)

    def update(self) -> dict[str, float]:
        """One optimizer step on the turns of all policies, after each has had its advantages from the old values."""
        if not self._batches:
            return {}
        batch = join(self._batches)
        self._batches = []
        try:
            with self._passes.timed("update_critic"), self._passes.padded(batch) as step:
                step.extra_info.update(
                    global_batch_size=len(batch), mini_batch_size=len(step), temperature=self._temperature
                )
                metrics = reduce_metrics(self._workers.train_mini_batch(step).get()["metrics"])
        finally:
            clear(batch.keys)
        return {f"critic/{name.removeprefix('critic/')}": float(value) for name, value in metrics.items()}

    def save(self, checkpoint: Path, step: int) -> None:
        self._workers.save_checkpoint(str(checkpoint / CRITIC), None, step)

    def load(self, checkpoint: Path) -> None:
        self._workers.load_checkpoint(local_path=str(checkpoint / CRITIC), del_local_after_load=False)
