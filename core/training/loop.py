"""The training loop. It knows no recipe and no verl: it gets turns, each with a policy, a group and a reward."""

import contextlib
import functools
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from verl_arena.data.order import batch_at, drawn_until, fingerprint
from verl_arena.errors import ArenaError, Stopped
from verl_arena.policies.adapters import Adapter
from verl_arena.policies.start import starting_adapter
from verl_arena.recipe import Recipe, Stage, credit_step
from verl_arena.results.failures import Failures
from verl_arena.results.metrics import (
    finished,
    means,
    seating_name,
    tokens_spent,
    training_metrics,
    validation_metrics,
)
from verl_arena.settings.loop import LoopSettings
from verl_arena.storage.checkpoint import PolicyState, add_played, load_policy, manifest_of, save_checkpoint
from verl_arena.storage.manifest import Manifest
from verl_arena.storage.played import PLAYED, read_played
from verl_arena.storage.run_folder import RECIPE_STATE, STARTING, RunFolder
from verl_arena.training.advantages import Estimator
from verl_arena.training.dynamic_sampling import DynamicSampling
from verl_arena.training.interfaces import AdapterHolder, Episodes, Learner, Metrics, Monitor, Pending, Sleeper
from verl_arena.training.league import League
from verl_arena.training.updates import Updates
from verl_arena.types.episode import Episode
from verl_arena.types.match import BASE, Match
from verl_arena.types.problem import Problem
from verl_arena.utils.progress import doing

_STOP_SECONDS = 30
"""How long a run that is asked to stop waits for the episodes that are being rolled out ahead."""


class _Ahead:
    """The next step's episodes, which are played while this one trains."""

    def __init__(self, updates: Mapping[str, int], pending: Pending) -> None:
        self.updates = dict(updates)
        """The policies' counts in the samplers."""
        self._pending = pending
        self._episodes: list[Episode] | None = None

    def wait(self, within: float | None = None) -> list[Episode]:
        if self._episodes is None:
            self._episodes = self._pending(within)
        return self._episodes


class Loop:
    """Call `start`, and then `train`."""

    def __init__(
        self,
        recipe: Recipe,
        options: LoopSettings,
        run: RunFolder,
        learners: Mapping[str, Learner],
        estimator: Estimator,
        episodes: Episodes,
        monitor: Monitor,
        frozen: Sequence[Sleeper] = (),
    ) -> None:
        """`learners` gives each policy's, which adapters on one model share. `frozen` are the other models."""
        self.step = 0
        """The last step whose updates are done."""
        self._recipe = recipe
        self._settings = recipe.settings
        self._options = options
        self._run = run
        self._learner_of = learners
        self._learners = list(dict.fromkeys(learners.values()))
        self._holders = {
            policy: cast(AdapterHolder, learner)
            for policy, learner in learners.items()
            if not self._settings.trains_all_weights(policy)
        }
        self._sleepers = [*self._learners, *frozen]
        self._ahead: _Ahead | None = None
        self._episodes = episodes
        self._monitor = monitor
        self._problems = run.read_problems("train")
        self._updates = Updates(
            recipe, learners, estimator, options.schedule.for_policy, options.total_steps, monitor.timed
        )
        self._failures = Failures(self._settings.arena.max_failed_share, lambda line: run.announce(f"warning: {line}"))
        league = self._settings.arena.league
        self._league = League(league, self._settings, run) if league else None
        self._dynamic = options.filter_groups and DynamicSampling(
            options.filter_groups, self._settings, self._problems, options.batch_size, options.shuffle_seed
        )
        self._drawn_at_step: int | None = None
        self._is_updating = False
        self._tokens = tokens_spent(run.read_metrics())
        self._tokens_at_step = self._tokens
        """Without those of a step that is under way."""

    @doing(STARTING)
    def start(self) -> None:
        """Load the checkpoint or make the policies, and get ready to sample."""
        if checkpoint := self._options.resume_from:
            manifest = Manifest.read(checkpoint)
            self.step = manifest.step
            self._updates.counts = manifest.updates
            self._updates.treatments.baselines = manifest.baselines
            is_same_data = manifest.data == fingerprint(self._problems)
            if self._dynamic:
                by_steps = drawn_until(len(self._problems), self._options.batch_size, self.step)
                self._drawn_at_step = self._dynamic.drawn = (is_same_data and manifest.drawn) or by_steps
            if manifest.tokens is not None and self._run.holds(checkpoint):
                self._tokens = self._tokens_at_step = manifest.tokens
            self._recipe.load(checkpoint / RECIPE_STATE)
            for learner in self._learners:
                learner.load(checkpoint)
            if self._league:
                self._league.load(checkpoint)
            if self._settings.arena.off_policy_steps and is_same_data:
                self._resume_ahead(checkpoint)
        for policy, holder in self._holders.items():
            holder.add_policy(policy, self._starting_state(policy, holder.adapter_shape(policy)))
        self._take_snapshot()
        self._publish()
        self._monitor.begin_run(self.step)

    def train(self) -> None:
        """Train to the last step. A run that is asked to stop, or has to, saves its last finished step first."""
        options = self._options
        try:
            is_fresh = not self._run.read_metrics()
            if options.val_only or (options.val_before_train and is_fresh) or self._run.owes_validation(self.step):
                self._log(self._timed_validation())
            while not self._is_over(self.step) and not options.val_only:
                self._run.check_stop()
                self._advance()
        except Stopped:
            self._save_on_stopping()
            raise
        except Exception:
            self._save_on_failing()
            raise

    def _timed_validation(self) -> Metrics:
        began = time.monotonic()
        metrics = self._validate()
        return metrics and metrics | {"timing_s/testing": time.monotonic() - began}

    def _save_on_stopping(self) -> None:
        try:
            self.ensure_checkpoint(within=_STOP_SECONDS)
        except TimeoutError:
            self._run.announce("note: the next step's episodes had not ended, so resuming rolls them out anew.")

    def _save_on_failing(self) -> None:
        """Try to save. Within a step's updates nothing is whole, and a dead worker has taken its weights with it."""
        if self.step and not self._is_updating:
            self._ahead = None
            with contextlib.suppress(Exception):
                self.ensure_checkpoint()

    def train_step(self) -> tuple[Metrics, list[Episode]]:
        """Roll out the next step's episodes, and learn from them."""
        step = self.step + 1
        tokens_before = self._tokens
        with self._monitor.timed("gen"), doing("sampling"):
            was_ahead = self._ahead is not None
            rolled_out = self._collect(step)
            episodes = self._without_failed("train", step, rolled_out)
            metrics: Metrics = {}
            if self._dynamic:
                rolled_out, metrics = self._fill(self._dynamic, step, rolled_out)
                episodes = finished(rolled_out)
            if not self._settings.arena.off_policy_steps:
                for sleeper in self._sleepers:
                    sleeper.sleep_samplers()
        if self._looks_ahead(step):
            if was_ahead:
                with self._monitor.timed("update_weights"):
                    self._publish()
            self._ahead = _Ahead(self._updates.counts, self._begin(step + 1, self._batch(step + 1)))

        credit_step(self._recipe, step, episodes)
        self._is_updating = True
        metrics |= training_metrics(rolled_out)
        metrics["count/tokens"] = self._tokens - tokens_before
        metrics |= self._updates.run(step, episodes)
        for learner in self._learners:
            metrics |= learner.finish_updates()
        metrics |= self._recipe.learn(step, episodes)

        if not self._ahead:
            with self._monitor.timed("update_weights"):
                self._publish()
        self._run.write_episodes("train", step, episodes)
        self.step = step
        self._tokens_at_step = self._tokens
        self._drawn_at_step = self._dynamic.drawn if self._dynamic else None
        if self._league:
            self._league.learn(episodes)
        self._take_snapshot()
        self._is_updating = False
        return metrics, episodes

    @doing("saving")
    def ensure_checkpoint(self, within: float | None = None) -> None:
        """Save the last finished step, unless that is done. `within` limits the wait for episodes rolled out ahead."""
        folder = self._run.checkpoint(self.step)
        if folder not in self._run.checkpoints():
            self._save()
            self._monitor.saved(self.step, folder)
        if self._ahead and not (folder / PLAYED).exists():
            # The weights that roll them out are gone. They come last, so that a kill during the wait loses only them.
            add_played(folder, self._ahead.updates, self._ahead.wait(within))

    def _save(self) -> None:
        def save_rest(folder: Path) -> None:
            self._recipe.save(folder / RECIPE_STATE)
            for learner in self._learners:
                learner.save(folder, self.step)
            if self._league:
                self._league.save(folder)

        data = fingerprint(self._problems)
        manifest = manifest_of(self._settings, self.step, data, self._updates.counts, self._tokens_at_step)
        manifest = replace(manifest, drawn=self._drawn_at_step, baselines=self._updates.treatments.baselines)
        snapshots = self._league.folders() if self._league else []
        # One at a time, since each comes with its whole optimizer state.
        states = ((policy, holder.policy_state(policy)) for policy, holder in self._holders.items())
        save_checkpoint(self._run, manifest, states, self._options.keep_checkpoints, save_rest, snapshots)

    def _resume_ahead(self, checkpoint: Path) -> None:
        if played := read_played(checkpoint):
            updates, episodes = played
            self._ahead = _Ahead(updates, lambda within=None: episodes)

    def _looks_ahead(self, step: int) -> bool:
        """Tell whether to roll out the step after this one while this one trains."""
        is_last = self._is_over(step)
        return bool(self._settings.arena.off_policy_steps) and not is_last and not self._recipe.waits_at(step + 1)

    def _begin(self, step: int, problems: Sequence[Problem], batch: int = 0) -> Pending:
        matches = self._seat_opponents(step, len(problems), batch)
        return self._episodes.begin(problems, self._settings.samples, step, matches)

    def _collect(self, step: int) -> list[Episode]:
        if not self._ahead:
            return self._counted(self._begin(step, self._batch(step))())
        episodes = self._ahead.wait()
        for turn in (turn for episode in episodes for turn in episode.training_turns()):
            turn.lag = self._updates.counts[turn.policy] - self._ahead.updates[turn.policy]
        self._ahead = None
        return self._counted(episodes)

    def _fill(self, dynamic: DynamicSampling, step: int, first: list[Episode]) -> tuple[list[Episode], Metrics]:
        """Roll out further problems in place of those that teach nothing. Failed episodes return too."""
        so_far = list(first)

        def roll_out(problems: Sequence[Problem], batch: int) -> list[Episode] | None:
            if self._is_budget_spent():
                return None
            if batch == 1 and self._settings.arena.off_policy_steps:
                # The samplers may hold older weights, which a resumed run would not have.
                self._publish()
            more = self._counted(self._begin(step, problems, batch)())
            so_far.extend(more)
            self._failures.screen(so_far, str(self._run.write_failures("train", step, more)))
            return more

        return dynamic.fill(first, self._recipe.learners(step), roll_out)

    def _starting_state(self, policy: str, shape: Adapter) -> PolicyState:
        checkpoint = self._options.resume_from
        if not checkpoint:
            return PolicyState(starting_adapter(self._settings, policy, shape))
        state = load_policy(checkpoint, policy)
        state.adapter.require_shape_of(shape, str(checkpoint / "policies" / policy))
        return state

    def _advance(self) -> None:
        """Take a step, and then the validation and the checkpoint that are due after it."""
        self._monitor.begin_step(self.step + 1)
        with self._monitor.timed("step"), self._monitor.profiled():
            metrics, episodes = self.train_step()
        try:
            if self._is_due(self._options.val_every):
                with self._monitor.timed("testing"):
                    metrics |= self._validate()
        finally:
            self._log(metrics | self._monitor.speed(episodes))

        idle_steps = self._updates.idle_steps
        stalled = idle_steps >= self._settings.arena.max_idle_steps
        if self._is_due(self._options.save_every) or stalled:
            self._checkpoint_if_saving()
        if stalled:
            raise ArenaError(
                f"No policy had anything to learn for {idle_steps} steps in a row (arena.max_idle_steps): "
                f"in every group all rewards were equal or missing. Read the answers in {self._run.episodes}: "
                "the problems may be too hard or too easy, or the reward may not find the answer."
            )

    def _batch(self, step: int) -> list[Problem]:
        stage = Stage(
            step=step,
            run=self._run,
            play=functools.partial(self._play, step=step),
            checkpoint=self._checkpoint_if_saving,
        )
        if chosen := self._recipe.batch(stage):
            return chosen
        if not self._problems:
            raise ArenaError(f"The recipe chose no problem for step {step}, and the run has none of its own.")
        if self._dynamic:
            return self._dynamic.first_batch()
        return batch_at(self._problems, self._options.batch_size, step, self._options.shuffle_seed)

    def _seat_opponents(self, step: int, problems: int, batch: int) -> list[Match | None]:
        if not self._league:
            return [None] * problems
        matches = self._league.draw(step, problems, batch)
        folders: dict[Learner, dict[str, Path]] = {learner: {} for learner in self._learners}
        for policy, learner in self._learner_of.items():
            folders[learner] |= self._league.needed(matches, policy)
        for learner, own in folders.items():
            learner.hold_snapshots(own)
        return matches

    def _take_snapshot(self) -> None:
        """Save a league snapshot if this step is due for one."""
        if self._league and self._league.is_due(self.step):
            self._league.add(self.step, lambda policy, folder: self._learner_of[policy].write_policy(policy, folder))

    def _play(self, problems: Sequence[Problem], samples: int, step: int) -> list[Episode]:
        pending = self._episodes.begin(problems, samples, step, [None] * len(problems))
        return self._without_failed("trial", step, self._counted(pending()))

    def _without_failed(self, split: str, step: int, episodes: Sequence[Episode]) -> list[Episode]:
        """Record the failed episodes, and return the others. If too many failed, it raises."""
        return self._failures.screen(episodes, str(self._run.write_failures(split, step, episodes)))

    def _counted(self, episodes: list[Episode]) -> list[Episode]:
        self._tokens += sum(episode.cost.get("tokens", 0) for episode in episodes)
        return episodes

    @doing("waking the samplers")
    def _publish(self) -> None:
        """From here on, episodes are played with the policies and the recipe's state as they are now."""
        for sleeper in self._sleepers:
            sleeper.wake_samplers()
        self._episodes.share(self._recipe.snapshot())

    @doing("validating")
    def _validate(self) -> Metrics:
        problems = self._run.read_problems("val")
        if not problems:
            return {}
        self._run.owe_validation(self.step)
        if self._ahead:
            # Its episodes must keep the weights that they began with.
            self._ahead.wait()
            self._publish()
        seatings = self._settings.seatings()
        rolled_out = [
            replace(episode, seating=seating_name(seating)) if len(seatings) > 1 else episode
            for seating in seatings
            for episode in self._validate_seating(problems, seating)
        ]
        episodes = self._without_failed("val", self.step, rolled_out)
        self._run.write_episodes("val", self.step, episodes)
        if fixed := self._recipe.fix_validation(episodes):
            self._run.write_problems("val", fixed)
        self._monitor.log_validation(episodes)
        own = means(map(self._episodes.probe, seatings)) | self._recipe.measure_validation(episodes)
        self._run.owe_validation(None)
        return validation_metrics(rolled_out) | {f"val/{name}": value for name, value in own.items()}

    def _validate_seating(self, problems: Sequence[Problem], seating: Mapping[str, str]) -> list[Episode]:
        """A game is also played against each rival, since self-play says nothing about strength."""
        samples, game = self._settings.val_samples, self._settings.arena.game
        with doing(seating_name(seating)):
            episodes = self._episodes.validate(problems, samples, seating, None)
        if any(episode.outcomes for episode in episodes):
            for match in self._settings.matches_against(game.rivals if game else [BASE]):
                with doing(f"{match.role} against {match.opponent}"):
                    episodes += self._episodes.validate(problems, samples, seating, match)
        return episodes

    def _log(self, metrics: Metrics) -> None:
        if metrics:
            self._run.append_metrics(self.step, metrics)
            self._monitor.log(self.step, metrics)

    def _is_due(self, every: int) -> bool:
        return every > 0 and (self.step % every == 0 or self._is_over(self.step))

    def _is_over(self, step: int) -> bool:
        """Tell whether the run ends with this step, whose tokens have been counted."""
        return step >= self._options.total_steps or self._is_budget_spent()

    def _is_budget_spent(self) -> bool:
        budget = self._settings.arena.token_budget
        return budget is not None and self._tokens >= budget

    def _checkpoint_if_saving(self) -> None:
        if self._options.save_every > 0:
            self.ensure_checkpoint()
