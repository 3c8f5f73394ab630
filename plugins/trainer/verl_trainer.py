"""The class that verl builds and calls. It has verl set up the workers and samplers, and then runs our loop on them."""

from collections.abc import Sequence
from typing import Any

import ray
from omegaconf import DictConfig, OmegaConf
from verl.trainer.ppo.utils import Role
from verl.trainer.ppo.v1 import PPOTrainerSync, register_trainer
from verl.utils.device import get_device_name
from verl.utils.tracking import Tracking, ValidationGenerationsLogger

from verl_arena.hydra_config.compose import saved_config
from verl_arena.hydra_config.settings import import_user_files, settings_of
from verl_arena.loop import Learner, Loop, LoopSettings
from verl_arena.plugins.episodes import EpisodeManager, start_workers
from verl_arena.plugins.resources import wait_for_nodes
from verl_arena.plugins.trainer.learner import VerlLearner
from verl_arena.plugins.trainer.monitor import VerlMonitor
from verl_arena.plugins.trainer.passes import rows_a_rank
from verl_arena.plugins.workers.policy import AnyDeviceWorker, PolicyWorker
from verl_arena.recipe import load_recipe
from verl_arena.storage.run_folder import RunFolder
from verl_arena.storage.study_folder import StudyFolder

TRAINER_MODE = "arena"


@register_trainer(TRAINER_MODE)
class ArenaTrainer(PPOTrainerSync):
    def __init__(self, config: DictConfig) -> None:
        # verl's base class compares its mode with "sync" in many places, and its driver rewrites the device.
        config.trainer.v1.trainer_mode = "sync"
        config.trainer.device = get_device_name()
        super().__init__(config)
        self.settings = settings_of(config)
        self.run = RunFolder(config.trainer.default_local_dir)
        import_user_files(self.settings)
        # Started first, so that their imports overlap the loading of the model.
        self._episode_workers = start_workers(self.settings, config.actor_rollout_ref.rollout.agent.num_workers)

    def fit(self, agent_loop_manager: EpisodeManager) -> None:
        """verl's own assumes one batch of its dataloader a step, and one policy."""
        if study := self.config.get("study"):
            self._fit_in_turn(agent_loop_manager, StudyFolder(study.folder), study.later_runs)
        else:
            self.start_loop(VerlLearner(self), agent_loop_manager).train()

    def _fit_in_turn(self, episodes: EpisodeManager, study: StudyFolder, later_runs: Sequence[str]) -> None:
        for place, run in enumerate([self.run, *map(RunFolder, later_runs)]):
            study.record("began", run)
            if place > 0:
                episodes = self.take_up(saved_config(run))
            self.start_loop(VerlLearner(self), episodes).train()
            study.record("ended", run)

    def take_up(self, config: DictConfig) -> EpisodeManager:
        """Become the trainer of another run, which needs the same FSDP workers and samplers.

        Its episode workers are new, so that nothing a user's code has kept carries over.
        """
        self.logger.finish()
        for worker in self._episode_workers:
            ray.kill(worker)
        self.checkpoint_manager.sleep_replicas()
        self.actor_rollout_wg.forget_policies()
        ArenaTrainer.__init__(self, config)
        self._init_dataloader()
        return EpisodeManager.create(self.get_llm_client(), self._episode_workers)

    def start_loop(self, learner: Learner, episodes: EpisodeManager) -> Loop:
        trainer = self.config.trainer
        resolved = OmegaConf.to_container(self.config, resolve=True)
        # verl's runner finishes the logger under this name.
        self.logger = Tracking(trainer.project_name, trainer.experiment_name, trainer.logger, resolved)
        self.validation_generations_logger = ValidationGenerationsLogger(trainer.project_name, trainer.experiment_name)
        episodes.while_waiting = self.run.check_stop
        loop = Loop(
            recipe=load_recipe(self.settings),
            options=LoopSettings.from_config(self.config, self.settings),
            run=self.run,
            learners=dict.fromkeys(self.settings.policies, learner),
            episodes=episodes,
            monitor=VerlMonitor(self),
        )
        loop.start()
        return loop

    # The rest is called by verl.

    def get_reward_handles(self) -> list[Any]:
        return self._episode_workers

    def on_init_end(self) -> None:
        """The samplers stay asleep until the loop has policies for them."""

    def _load_checkpoint(self) -> None:
        """The loop does that."""

    def _init_dataloader(self) -> None:
        """The loop picks the problems."""
        self.total_training_steps = self.config.trainer.total_training_steps
        self.config.critic.optim.total_training_steps = self.total_training_steps

    def _init_resource_pool_mgr(self) -> None:
        wait_for_nodes(self.config, self.run.announce, self.run.check_stop)
        super()._init_resource_pool_mgr()
        for role in self.role_worker_mapping:
            worker = AnyDeviceWorker if role == Role.Critic else PolicyWorker
            self.role_worker_mapping[role] = ray.remote(worker)

    def _get_required_batch_multiple(self, dp_size: int) -> int:
        return dp_size * rows_a_rank(self.config, self.use_critic)
