"""The class that verl builds and calls. It has verl set up the workers and samplers, and then runs our loop on them."""

import functools
from collections.abc import Sequence
from typing import Any

import ray
from omegaconf import DictConfig, OmegaConf
from verl.trainer.ppo.v1 import register_trainer

from verl_arena.credit.pipeline import std_floor_of
from verl_arena.hydra_config.compose import saved_config
from verl_arena.hydra_config.settings import import_user_files, loop_settings_of, settings_of
from verl_arena.plugins.episodes import EpisodeManager, start_workers
from verl_arena.plugins.instance_config import instance_config, instances_in, sampler_config
from verl_arena.plugins.placement import Placement
from verl_arena.plugins.resources import Needs
from verl_arena.plugins.rollout.samplers import Samplers
from verl_arena.plugins.trainer.activity import publish_activity
from verl_arena.plugins.trainer.adapter_learner import AdapterLearner
from verl_arena.plugins.trainer.estimator import estimate_with_verl
from verl_arena.plugins.trainer.full_learner import FullLearner
from verl_arena.plugins.trainer.learner import VerlLearner
from verl_arena.plugins.trainer.loggers import Loggers
from verl_arena.plugins.trainer.monitor import VerlMonitor
from verl_arena.plugins.trainer.setup import ModelTrainer
from verl_arena.recipe import load_recipe
from verl_arena.storage.run_folder import STARTING, RunFolder
from verl_arena.storage.study_folder import StudyFolder
from verl_arena.training.loop import Loop
from verl_arena.utils.progress import doing

TRAINER_MODE = "arena"


@register_trainer(TRAINER_MODE)
class ArenaTrainer(ModelTrainer):
    """It is the first model's trainer too."""

    def __init__(self, config: DictConfig) -> None:
        self.settings = settings_of(config)
        self._loop_options = loop_settings_of(config, self.settings)
        self._needs = Needs.of(config, self.settings)
        self.run = RunFolder(config.trainer.default_local_dir)
        publish_activity(self.run)
        self._run_config = config
        self._instances = instances_in(config, self.settings)
        super().__init__(instance_config(config, self._instances[0]), self._instances[0])
        import_user_files(self.settings)
        self.monitor = VerlMonitor(self)
        self.estimator = functools.partial(
            estimate_with_verl, config.algorithm, self.settings.samples, std_floor=std_floor_of(self.settings)
        )
        # Started first, so that their imports overlap the loading of the model.
        self._episode_workers = start_workers(
            self.settings, self.run, config.actor_rollout_ref.rollout.agent.num_workers
        )

    def init(self) -> None:
        config = self._run_config
        self.placement = Placement(self._needs, self.run.announce, self.run.check_stop)
        self._further = [
            ModelTrainer(instance_config(config, instance), instance)
            for instance in self._instances[1:]
            if instance.ranks
        ]
        for trainer in (self, *self._further):
            with doing(f"{STARTING}, loading {trainer.instance.model.path}"):
                trainer.set_up(self.placement)
            self.placement.note_workers(trainer.instance, trainer.actor_rollout_wg)
        with doing(f"{STARTING} the samplers"):
            self._samplers_of = {
                instance.name: Samplers(sampler_config(config, instance), *self.placement.for_samplers(instance))
                for instance in self._instances
            }
        for trainer in (self, *self._further):
            trainer.samplers = self._samplers_of[trainer.instance.name]
            trainer.shares_devices = len(self._instances) > 1
            trainer.llm_server_manager = trainer.samplers.manager

    def fit(self, agent_loop_manager: EpisodeManager) -> None:
        """verl's own assumes one batch of its dataloader a step, and one policy."""
        if study := self.config.get("study"):
            self._fit_in_turn(agent_loop_manager, StudyFolder(study.folder), study.later_runs)
        else:
            self._train(agent_loop_manager)

    def learner_on(self, trainer: ModelTrainer) -> VerlLearner:
        game = self.settings.arena.game
        pull = game.pull if game else 0.0
        if trainer.instance.rank:
            return AdapterLearner(trainer, pull, self.monitor.timed)
        snapshots = self.settings.seat_table.snapshot_instances[trainer.instance.name]
        return FullLearner(trainer, pull, self.monitor.timed, self._samplers_of.get(snapshots.name))

    def _train(self, episodes: EpisodeManager) -> None:
        try:
            self.start_loop(episodes).train()
        finally:
            if self.settings.arena.tools:
                episodes.close()

    def _fit_in_turn(self, episodes: EpisodeManager, study: StudyFolder, later_runs: Sequence[str]) -> None:
        for place, run in enumerate([self.run, *map(RunFolder, later_runs)]):
            study.record("began", run)
            if place > 0:
                episodes = self.take_up(saved_config(run))
            self._train(episodes)
            study.record("ended", run)

    def take_up(self, config: DictConfig) -> EpisodeManager:
        """Become the trainer of another run, which needs the same FSDP workers and samplers.

        Its episode workers are new, so that nothing a user's code has kept carries over.
        """
        self.logger.finish()
        for worker in self._episode_workers:
            ray.kill(worker)
        self.samplers.sleep_samplers()
        self.actor_rollout_wg.forget_policies()
        ArenaTrainer.__init__(self, config)
        self.count_steps()
        return EpisodeManager(self._episode_workers)

    def start_loop(self, episodes: EpisodeManager) -> Loop:
        """Make the learners and the loop, and load the checkpoint."""
        resolved: Any = OmegaConf.to_container(self._run_config, resolve=True)
        # verl's runner finishes the logger under this name.
        self.logger = Loggers(resolved, self.run)
        episodes.while_waiting = self.run.check_stop
        episodes.connect({name: samplers.manager.get_client() for name, samplers in self._samplers_of.items()})
        for instance in self._instances:
            self._samplers_of[instance.name].hold_frozen(instance.frozen_adapters)
        self.learners: dict[str, VerlLearner] = {}
        for trainer in (self, *self._further):
            self.learners |= dict.fromkeys(trainer.instance.ranks, self.learner_on(trainer))
        loop = Loop(
            recipe=load_recipe(self.settings),
            options=self._loop_options,
            run=self.run,
            learners=self.learners,
            estimator=self.estimator,
            episodes=episodes,
            monitor=self.monitor,
            frozen=[self._samplers_of[instance.name] for instance in self._instances if not instance.ranks],
        )
        loop.start()
        return loop

    def get_reward_handles(self) -> list[Any]:
        """verl hands these to the episode manager."""
        return self._episode_workers
