"""verl's trainer for one copy of a model. It is set up by verl, and lends us its passes."""

from typing import Any

import ray
from omegaconf import DictConfig
from verl.trainer.ppo.utils import Role
from verl.trainer.ppo.v1 import PPOTrainerSync
from verl.utils.device import get_device_name

from verl_arena.plugins.places import Places
from verl_arena.plugins.rollout.samplers import Samplers
from verl_arena.plugins.trainer.passes import rows_a_rank
from verl_arena.plugins.workers.policy import AnyDeviceWorker, PolicyWorker
from verl_arena.settings.hosts import Host


class ModelTrainer(PPOTrainerSync):
    samplers: Samplers
    """Started once all models' workers have their memory."""
    places: Places
    use_reference_policy: bool
    _enable_hybrid_replicas = False

    def __init__(self, config: DictConfig, host: Host) -> None:
        """`config` is the host's own."""
        # verl's base class compares its mode with "sync" in many places, and its driver rewrites the device.
        config.trainer.v1.trainer_mode = "sync"
        config.trainer.device = get_device_name()
        super().__init__(config)
        self.host = host

    def init(self) -> None:
        # For full weights verl would build a second model. Ours swaps the first weights in, as it turns adapters off.
        uses_reference, self.use_reference_policy = self.use_reference_policy, False
        # verl starts no samplers here only if it is told that they have nodes of their own.
        rollout = self.config.actor_rollout_ref.rollout
        nodes, rollout.nnodes = rollout.nnodes, 1
        self._setup()
        rollout.nnodes = nodes
        self.use_reference_policy, self.ref_in_actor = uses_reference, True
        self.ref_policy_wg = self.actor_rollout_wg
        if uses_reference and not self.host.rank:
            self.actor_rollout_wg.keep_reference()

    def _load_checkpoint(self) -> None:
        """The loop does that."""

    def _init_dataloader(self) -> None:
        """The loop picks the problems."""
        self.total_training_steps = self.config.trainer.total_training_steps
        self.config.critic.optim.total_training_steps = self.total_training_steps

    def _init_resource_pool_mgr(self) -> None:
        workers = {Role.Actor: PolicyWorker, **({Role.Critic: AnyDeviceWorker} if self.use_critic else {})}
        self.role_worker_mapping = {role: ray.remote(worker) for role, worker in workers.items()}
        self.resource_pool_manager = self.places.for_trainer(self.host, list(workers))

    def _get_required_batch_multiple(self, dp_size: int) -> int:
        return dp_size * rows_a_rank(self.config, self.use_critic)


class FurtherTrainer(ModelTrainer):
    """For each trained model after the first, whose trainer keeps the step and the timers."""

    def __init__(self, config: DictConfig, host: Host, first: ModelTrainer) -> None:
        self._first = first
        self.places = first.places
        super().__init__(config, host)

    @property
    def timing_raw(self) -> dict[str, Any]:
        return self._first.timing_raw

    @property
    def global_steps(self) -> int:
        return self._first.global_steps
