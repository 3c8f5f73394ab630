"""The training loop. It knows no recipe and no verl: it gets turns, each with a policy, a group and a reward."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from omegaconf import DictConfig

from verl_arena.compat import StageFolder
from verl_arena.data.order import batch_at, fingerprint
from verl_arena.episode import Episode, Turn
from verl_arena.errors import ArenaError, Stopped
from verl_arena.hydra_config.problems import shuffle_seed
from verl_arena.hydra_config.settings import schedule_of
from verl_arena.policies.adapters import Adapter
from verl_arena.policies.schedule import Schedule
from verl_arena.policies.start import starting_adapter
from verl_arena.problem import Problem
from verl_arena.recipe import Recipe, Stage
from verl_arena.results.metrics import seating_name, tokens_spent, training_metrics, validation_metrics
from verl_arena.settings import PolicySettings, Settings
from verl_arena.storage.checkpoint import PolicyState, load_policy, save_checkpoint
from verl_arena.storage.run_folder import RECIPE_STATE, Manifest, RunFolder

Metrics = dict[str, float]


class Learner(Protocol):
    """One base model, the policies on it, and their samplers. The samplers begin asleep."""

    def adapter_shape(self) -> Adapter:
        """Any adapter that fits the model."""

    def add_policy(self, policy: str, state: PolicyState) -> None: ...

    def policy_state(self, policy: str) -> PolicyState: ...

    def update_policy(self, policy: str, turns: Sequence[Turn], lr: float) -> Metrics:
        """`updated` says whether the weights were changed, and `signal` is the share of turns with an advantage."""

    def finish_updates(self) -> Metrics:
        """Once a step, after all policies: what concerns them together, such as a critic."""

    def sleep_samplers(self) -> None: ...

    def wake_samplers(self) -> None:
        """With the policies as they are now."""

    def save(self, checkpoint: Path, step: int) -> None:
        """Whatever it trains beside the policies."""

    def load(self, checkpoint: Path) -> None: ...


class Episodes(Protocol):
    """Where episodes are played. A wait for them may end in `Stopped`."""

    def share(self, snapshot: Any) -> None:
        """Hand over the recipe's state."""

    def train(self, problems: Sequence[Problem], samples: int, step: int) -> list[Episode]: ...

    def validate(self, problems: Sequence[Problem], samples: int, seating: Mapping[str, str]) -> list[Episode]: ...


class Monitor(Protocol):
    """Whoever watches a run: timers, a profiler, loggers and callbacks."""

    def begin_run(self, step: int) -> None:
        """`step` is the last one that is done already."""

    def begin_step(self, step: int) -> None: ...

    def timed(self, stage: str) -> AbstractContextManager[Any]: ...

    def profiled(self) -> AbstractContextManager[Any]: ...

    def speed(self, episodes: Sequence[Episode]) -> Metrics:
        """The step's timings and throughput."""

    def log(self, step: int, metrics: Metrics) -> None: ...

    def log_validation(self, episodes: Sequence[Episode]) -> None: ...

    def saved(self, step: int, checkpoint: Path) -> None: ...


@dataclass(frozen=True)
class LoopSettings:
    total_steps: int
    batch_size: int
    schedule: Callable[[PolicySettings, int], Schedule]
    """For a policy that is to be updated so many times."""
    shuffle_seed: int | None = None
    val_samples: int = 1
    val_before_train: bool = False
    val_only: bool = False
    val_every: int = 0
    """In steps, and also at the last one. Below 1, never. `save_every` counts in the same way."""
    save_every: int = 0
    keep_checkpoints: int | None = None
    resume_from: Path | None = None

    @classmethod
    def from_config(cls, config: DictConfig, settings: Settings) -> "LoopSettings":
        """From a config that has been completed before the start."""
        trainer = config.trainer
        return cls(
            total_steps=trainer.total_training_steps,
            batch_size=config.data.train_batch_size,
            schedule=functools.partial(schedule_of, config),
            shuffle_seed=shuffle_seed(config, settings),
            val_samples=config.actor_rollout_ref.rollout.val_kwargs.n,
            val_before_train=trainer.val_before_train,
            val_only=trainer.val_only,
            val_every=trainer.test_freq,
            save_every=trainer.save_freq,
            keep_checkpoints=trainer.max_actor_ckpt_to_keep,
            resume_from=Path(trainer.resume_from_path) if trainer.resume_from_path else None,
        )


class Loop:
    """Call `start`, and then `train`."""

    def __init__(
        self,
        recipe: Recipe,
        options: LoopSettings,
        run: RunFolder,
        learners: Mapping[str, Learner],
        episodes: Episodes,
        monitor: Monitor,
    ) -> None:
        """`learners` gives each policy's. Policies on one model have the same one."""
        self.step = 0
        """The last step whose updates are done."""
        self._recipe = recipe
        self._settings = recipe.settings
        self._options = options
        self._run = run
        self._learner_of = learners
        self._learners = list(dict.fromkeys(learners.values()))
        self._episodes = episodes
        self._monitor = monitor
        self._problems = run.read_problems("train")
        self._updates = dict.fromkeys(self._settings.policies, 0)
        self._idle_steps = 0
        self._tokens = tokens_spent(run.read_metrics())

    def start(self) -> None:
        """Load the checkpoint or make the policies, and get ready to sample."""
        if checkpoint := self._options.resume_from:
            manifest = Manifest.read(checkpoint)
            self.step = manifest.step
            self._updates = manifest.updates
            self._recipe.load(checkpoint / RECIPE_STATE)
            for learner in self._learners:
                learner.load(checkpoint)
        for policy in self._settings.policies:
            learner = self._learner_of[policy]
            learner.add_policy(policy, self._starting_state(policy, learner.adapter_shape()))
        self._publish()
        self._monitor.begin_run(self.step)

    def train(self) -> None:
        """To the last step. A run that is asked to stop saves its last finished step first."""
        options = self._options
        try:
            is_fresh = not self._run.read_metrics()
            if options.val_only or (options.val_before_train and is_fresh):
                self._log(self._validate())
            while not self._is_over() and not options.val_only:
                self._run.check_stop()
                self._advance()
        except Stopped:
            self.ensure_checkpoint()
            raise

    def train_step(self) -> tuple[Metrics, list[Episode]]:
        """Play the next step's episodes, and learn from them."""
        step = self.step + 1
        tokens_before = self._tokens
        with self._monitor.timed("gen"):
            episodes = self._play(self._batch(step), self._settings.samples, step)
            for learner in self._learners:
                learner.sleep_samplers()

        metrics = training_metrics(episodes)
        metrics["count/tokens"] = self._tokens - tokens_before
        metrics |= self._update_policies(step, episodes)
        for learner in self._learners:
            metrics |= learner.finish_updates()
        metrics |= self._recipe.learn(step, episodes)

        with self._monitor.timed("update_weights"):
            self._publish()
        self._run.write_episodes("train", step, episodes)
        self.step = step
        return metrics, episodes

    def ensure_checkpoint(self) -> None:
        """Of the last finished step."""
        if self._run.checkpoint(self.step) in self._run.checkpoints():
            return

        def save_rest(folder: Path) -> None:
            self._recipe.save(folder / RECIPE_STATE)
            for learner in self._learners:
                learner.save(folder, self.step)

        manifest = Manifest(self.step, self._settings.model.path, fingerprint(self._problems), self._updates)
        # One at a time, since each comes with its whole optimizer state.
        states = ((policy, self._learner_of[policy].policy_state(policy)) for policy in self._settings.policies)
        folder = save_checkpoint(self._run, manifest, states, self._options.keep_checkpoints, save_rest)
        self._monitor.saved(self.step, folder)

    def _starting_state(self, policy: str, shape: Adapter) -> PolicyState:
        checkpoint = self._options.resume_from
        if not checkpoint:
            return PolicyState(starting_adapter(self._settings, policy, shape))
        state = load_policy(checkpoint, policy)
        state.adapter.require_shape_of(shape, str(checkpoint / "policies" / policy))
        return state

    def _advance(self) -> None:
        """A step, and the validation and the checkpoint that are due after it."""
        self._monitor.begin_step(self.step + 1)
        with self._monitor.timed("step"), self._monitor.profiled():
            metrics, episodes = self.train_step()
        try:
            if self._is_due(self._options.val_every):
                with self._monitor.timed("testing"):
                    metrics |= self._validate()
        finally:
            self._log(metrics | self._monitor.speed(episodes))

        stalled = self._idle_steps >= self._settings.arena.max_idle_steps
        if self._is_due(self._options.save_every) or stalled:
            self._checkpoint_if_saving()
        if stalled:
            raise ArenaError(
                f"No policy had anything to learn for {self._idle_steps} steps in a row (arena.max_idle_steps): "
                f"in every group all rewards were equal or missing. Read the answers in {self._run.episodes}: "
                "the problems may be too hard or too easy, or the reward may not find the answer."
            )

    def _batch(self, step: int) -> list[Problem]:
        stage = Stage(
            step=step,
            run=StageFolder(self._run.path),
            play=functools.partial(self._play, step=step),
            checkpoint=self._checkpoint_if_saving,
        )
        if own := self._recipe.batch(stage):
            return own
        return batch_at(self._problems, self._options.batch_size, step, self._options.shuffle_seed)

    def _play(self, problems: Sequence[Problem], samples: int, step: int) -> list[Episode]:
        episodes = self._episodes.train(problems, samples, step)
        self._tokens += sum(episode.cost["tokens"] for episode in episodes)
        return episodes

    def _update_policies(self, step: int, episodes: Sequence[Episode]) -> Metrics:
        learning = self._recipe.learners(step)
        metrics: Metrics = {}
        for policy in self._settings.policies:
            own = self._update(policy, episodes if policy in learning else [])
            metrics |= {f"policy/{policy}/{name}": value for name, value in own.items()}

        has_signal = any(metrics.get(f"policy/{policy}/signal") for policy in learning)
        if learning and not has_signal:
            self._idle_steps += 1
        else:
            self._idle_steps = 0
        return metrics

    def _update(self, policy: str, episodes: Sequence[Episode]) -> Metrics:
        turns = [turn for episode in episodes for turn in episode.training_turns() if turn.policy == policy]
        paid = [turn for turn in turns if turn.reward is not None]
        metrics = {"turns": len(paid), "unscored_turns": len(turns) - len(paid), "updated": 0.0, "grad_norm": 0.0}
        if paid:
            metrics |= self._learner_of[policy].update_policy(policy, paid, self._learning_rate(policy))
        if metrics["updated"]:
            self._updates[policy] += 1
        return metrics

    def _learning_rate(self, policy: str) -> float:
        """A policy's schedule spans the steps in which it may learn, and moves on only when it does."""
        steps = range(1, self._options.total_steps + 1)
        own_steps = sum(policy in self._recipe.learners(step) for step in steps)
        schedule = self._options.schedule(self._settings.policies[policy], own_steps)
        return schedule.lr(self._updates[policy])

    def _publish(self) -> None:
        """From here on, episodes are played with the policies and the recipe's state as they are now."""
        for learner in self._learners:
            learner.wake_samplers()
        self._episodes.share(self._recipe.snapshot())

    def _validate(self) -> Metrics:
        problems = self._run.read_problems("val")
        if not problems:
            return {}
        by_seating = {
            seating_name(seating): self._episodes.validate(problems, self._options.val_samples, seating)
            for seating in self._settings.seatings()
        }
        episodes = [episode for played in by_seating.values() for episode in played]
        self._run.write_episodes("val", self.step, episodes)
        if fixed := self._recipe.fix_validation(episodes):
            self._run.write_problems("val", fixed)
        self._monitor.log_validation(episodes)
        own = {f"val/{name}": value for name, value in self._recipe.measure_validation(episodes).items()}
        return validation_metrics(by_seating) | own

    def _log(self, metrics: Metrics) -> None:
        if metrics:
            self._run.append_metrics(self.step, metrics)
            self._monitor.log(self.step, metrics)

    def _is_due(self, every: int) -> bool:
        return every > 0 and (self.step % every == 0 or self._is_over())

    def _is_over(self) -> bool:
        budget = self._settings.arena.token_budget
        return self.step >= self._options.total_steps or (budget is not None and self._tokens >= budget)

    def _checkpoint_if_saving(self) -> None:
        if self._options.save_every > 0:
            self.ensure_checkpoint()
