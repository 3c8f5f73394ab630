"""The training loop. It knows no recipe: it gets turns, each with a policy, a group and a reward."""

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ray
from omegaconf import DictConfig, OmegaConf
from verl.trainer.ppo.utils import Role
from verl.trainer.ppo.v1 import register_trainer
from verl.utils.debug import marked_timer
from verl.utils.device import get_device_name
from verl.utils.tracking import Tracking, ValidationGenerationsLogger

from verl_arena.adapters import Adapter
from verl_arena.arena import load_recipe
from verl_arena.checkpoint import PolicyState, load_policy, save_checkpoint
from verl_arena.data.order import batch_at, fingerprint
from verl_arena.episode import Episode
from verl_arena.errors import ArenaError
from verl_arena.metrics import seating_name, training_metrics, validation_metrics
from verl_arena.plugins.config import import_user_files, schedule_of, settings_of
from verl_arena.plugins.critic import CriticUpdates
from verl_arena.plugins.episodes import EpisodeManager, start_workers
from verl_arena.plugins.problems import data_seed
from verl_arena.plugins.resources import wait_for_nodes
from verl_arena.plugins.rollout import wake_with_adapters
from verl_arena.plugins.stopping import Stopped, check_stop
from verl_arena.plugins.throughput import throughput_metrics
from verl_arena.plugins.worker import AnyDeviceWorker, PolicyWorker
from verl_arena.problem import Problem
from verl_arena.recipe import Stage
from verl_arena.run_folder import RECIPE_STATE, Manifest, RunFolder
from verl_arena.seeds import derive_seed

TRAINER_MODE = "arena"


@register_trainer(TRAINER_MODE)
class ArenaTrainer(CriticUpdates):
    def __init__(self, config: DictConfig) -> None:
        # verl's base class compares its mode with "sync" in many places, and its driver rewrites the device.
        config.trainer.v1.trainer_mode = "sync"
        config.trainer.device = get_device_name()
        super().__init__(config)
        self.settings = settings_of(config)
        import_user_files(self.settings)
        # Started first, so that their imports overlap the loading of the model.
        self._episode_workers = start_workers(self.settings, config.actor_rollout_ref.rollout.agent.num_workers)
        self.recipe = load_recipe(self.settings)
        self.run = RunFolder(config.trainer.default_local_dir)
        self.adapters: dict[str, Adapter] = {}
        self.updates = dict.fromkeys(self.settings.policies, 0)
        self._changed = set(self.settings.policies)
        self._idle_steps = 0
        self.valued = []
        # verl's profiler hooks move these on from step to step.
        self.prev_step_profile = self.curr_step_profile = False

    def fit(self, agent_loop_manager: EpisodeManager) -> None:
        self.episodes, trainer = agent_loop_manager, self.config.trainer
        resolved = OmegaConf.to_container(self.config, resolve=True)
        self.logger = Tracking(trainer.project_name, trainer.experiment_name, trainer.logger, resolved)
        self.validation_generations_logger = ValidationGenerationsLogger(trainer.project_name, trainer.experiment_name)
        self.episodes.share(self.recipe.snapshot())
        self.episodes.while_waiting = functools.partial(check_stop, self.run)
        self._done = self.global_steps
        self.curr_step_profile = self.global_steps + 1 in (self.config.global_profiler.steps or ())
        try:
            self._train()
        except Stopped:
            self._ensure_checkpoint(self._done)
            raise

    def _train(self) -> None:
        trainer = self.config.trainer
        if trainer.val_only or (trainer.val_before_train and not self.run.read_metrics()):
            self._log(self._validate())
        while self.global_steps < self.total_training_steps and not trainer.val_only:
            check_stop(self.run)
            self.global_steps += 1
            self.timing_raw: dict[str, float] = {}
            with marked_timer("step", self.timing_raw):
                self._start_profiling()
                metrics, episodes = self._train_step()
                self._stop_profiling()
            self._done = self.global_steps
            try:
                if self._due(trainer.test_freq):
                    with marked_timer("testing", self.timing_raw):
                        metrics |= self._validate()
            finally:
                self._log(metrics | throughput_metrics(episodes, self.timing_raw, self.actor_rollout_wg.world_size))
            stalled = self._idle_steps >= self.settings.arena.max_idle_steps
            if self._due(trainer.save_freq) or (stalled and trainer.save_freq > 0):
                self._save_checkpoint(self.global_steps)
            if stalled:
                raise ArenaError(
                    f"No policy had anything to learn for {self._idle_steps} steps in a row (arena.max_idle_steps): "
                    f"in every group all rewards were equal or missing. Read the answers in {self.run.episodes}: "
                    "the problems may be too hard or too easy, or the reward may not find the answer."
                )

    def _train_step(self) -> tuple[dict[str, float], list[Episode]]:
        step = self.global_steps
        with marked_timer("gen", self.timing_raw):
            episodes = self.episodes.train(self._batch(), self.config.actor_rollout_ref.rollout.n, step)
            self.on_sample_end()  # The samplers sleep.
        metrics, learners = training_metrics(episodes), self.recipe.learners(step)
        for policy in self.settings.policies:
            learned = self._learn(policy, episodes if policy in learners else [])
            metrics |= {f"policy/{policy}/{name}": value for name, value in learned.items()}
        idle = learners and not any(metrics.get(f"policy/{policy}/signal") for policy in learners)
        self._idle_steps = self._idle_steps + 1 if idle else 0
        metrics |= self.update_critic() | self.recipe.learn(step, episodes)
        with marked_timer("update_weights", self.timing_raw):
            self._wake_samplers()
            self.episodes.share(self.recipe.snapshot())
        for first, second in itertools.combinations(self.adapters, 2):
            metrics[f"distance/{first}-{second}"] = self.adapters[first].distance(self.adapters[second])
        self.run.write_episodes("train", step, episodes)
        return metrics, episodes

    def _batch(self) -> list[Problem]:
        data, step = self.config.data, self.global_steps

        def checkpoint() -> None:
            if self.config.trainer.save_freq > 0:
                self._ensure_checkpoint(step - 1)

        stage = Stage(step, self.run, functools.partial(self.episodes.train, step=step), checkpoint)
        seed = data_seed(self.config, self.settings) if data.shuffle else None
        return self.recipe.batch(stage) or batch_at(self.problems, data.train_batch_size, step, seed)

    def _learn(self, policy: str, episodes: Sequence[Episode]) -> dict[str, float]:
        own = [turn for episode in episodes for turn in episode.training_turns() if turn.policy == policy]
        turns = [turn for turn in own if turn.reward is not None]
        metrics = {"turns": len(turns), "unscored_turns": len(own) - len(turns), "updated": 0.0, "grad_norm": 0.0}
        if turns:
            steps = sum(policy in self.recipe.learners(step + 1) for step in range(self.total_training_steps))
            schedule = schedule_of(self.config, self.settings.policies[policy], steps)
            metrics |= self.update_policy(policy, turns, schedule.lr(self.updates[policy]))
        if metrics["updated"]:
            self.updates[policy] += 1
            self.adapters[policy] = self.actor_rollout_wg.gather_policy()[0].adapter
            self._changed.add(policy)
        return metrics

    def _validate(self) -> dict[str, float]:
        problems, samples = self.run.read_problems("val"), self.config.actor_rollout_ref.rollout.val_kwargs.n
        if not problems:
            return {}
        played = {seating_name(s): self.episodes.validate(problems, samples, s) for s in self.settings.seatings()}
        episodes = [episode for group in played.values() for episode in group]
        self.run.write_episodes("val", self.global_steps, episodes)
        if fixed := self.recipe.fix_validation(episodes):
            self.run.write_problems("val", fixed)
        self._maybe_log_val_generations(
            [e.problem.text for e in episodes], [e.final.text for e in episodes], [e.grade.score for e in episodes]
        )
        return validation_metrics(played)

    def _log(self, metrics: dict[str, float]) -> None:
        if metrics:
            self.run.append_metrics(self.global_steps, metrics)
            self.logger.log(data=metrics, step=self.global_steps)

    def _due(self, every: int) -> bool:
        return every > 0 and (self.global_steps % every == 0 or self.global_steps == self.total_training_steps)

    def _ensure_checkpoint(self, step: int) -> None:
        if self.run.checkpoint(step) not in self.run.checkpoints():
            self._save_checkpoint(step)

    def _wake_samplers(self) -> None:
        self.actor_rollout_wg.release_memory()
        servers = [replica.server_handle for replica in self.llm_server_manager.get_replicas()]
        changed = {policy: self.adapters[policy] for policy in sorted(self._changed)}
        wake_with_adapters(servers, changed, asleep=self.config.actor_rollout_ref.rollout.free_cache_engine)
        self._changed.clear()

    # The rest is called by verl's set-up.

    def get_reward_handles(self) -> list[Any]:
        return self._episode_workers

    def on_init_end(self) -> None:
        self._wake_samplers()

    def _init_dataloader(self) -> None:
        self.problems = self.run.read_problems("train")
        self.total_training_steps = self.config.critic.optim.total_training_steps = (
            self.config.trainer.total_training_steps
        )

    def _init_resource_pool_mgr(self) -> None:
        wait_for_nodes(self.config, self.run.announce, functools.partial(check_stop, self.run))
        super()._init_resource_pool_mgr()
        for role in self.role_worker_mapping:
            self.role_worker_mapping[role] = ray.remote(AnyDeviceWorker if role == Role.Critic else PolicyWorker)

    def _load_checkpoint(self) -> None:
        self.global_steps: int = 0
        shape = self.actor_rollout_wg.gather_policy()[0].adapter
        checkpoint = self.config.trainer.resume_from_path
        if checkpoint:
            manifest = Manifest.read(Path(checkpoint))
            self.global_steps, self.updates = manifest.step, manifest.updates
            self.recipe.load(Path(checkpoint, RECIPE_STATE))
            self.load_critic(Path(checkpoint))
        for name, policy in self.settings.policies.items():
            if checkpoint:
                state, origin = load_policy(Path(checkpoint), name), os.path.join(checkpoint, "policies", name)
            elif policy.adapter:
                state, origin = PolicyState(Adapter.load(Path(policy.adapter))), policy.adapter
            else:
                seed = derive_seed(self.settings.arena.seed, "policy", name)
                state, origin = PolicyState(shape.fresh(seed, policy.init_std)), name
            state.adapter.require_shape_of(shape, origin)
            self.adapters[name] = Adapter(shape.config, state.adapter.weights)
            self.actor_rollout_wg.add_policy(name, state)

    def _save_checkpoint(self, step: int) -> None:
        def states() -> Iterator[tuple[str, PolicyState]]:
            for name in self.settings.policies:
                self.actor_rollout_wg.select_policy(name)
                yield name, self.actor_rollout_wg.gather_policy(with_optimizer=True)[0]

        def save_rest(folder: Path) -> None:
            self.recipe.save(folder / RECIPE_STATE)
            self.save_critic(folder, step)

        manifest = Manifest(step, self.settings.model.path, fingerprint(self.problems), self.updates)
        keep = self.config.trainer.max_actor_ckpt_to_keep
        folder = save_checkpoint(self.run, manifest, states(), keep, save_rest)
        self.checkpoint_callback.on_save(trainer=self, global_step=step, checkpoint_dir=str(folder))
