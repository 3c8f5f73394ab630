"""The loop's `Monitor` on verl's own timers, profiler, loggers and callback, so that a run reads like a plain one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from verl import DataProto
from verl.trainer.ppo.metric_utils import compute_throughout_metrics, compute_timing_metrics
from verl.trainer.ppo.v1 import PPOTrainerSync
from verl.utils.debug import marked_timer

from verl_arena.types.episode import Episode


class VerlMonitor:
    """It keeps up the attributes that verl's own `fit` would, because verl's hooks read them."""

    def __init__(self, trainer: PPOTrainerSync) -> None:
        self._trainer = trainer

    def begin_run(self, step: int) -> None:
        trainer = self._trainer
        trainer.global_steps = step
        trainer.prev_step_profile = False
        trainer.curr_step_profile = step + 1 in (trainer.config.global_profiler.steps or ())
        trainer.timing_raw = {}

    def begin_step(self, step: int) -> None:
        self._trainer.global_steps = step
        self._trainer.timing_raw = {}

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        with marked_timer(stage, self._trainer.timing_raw):
            yield
        if stage == "gen" and self._trainer.curr_step_profile:
            self._trainer._stop_rollout_profiling()

    @contextmanager
    def profiled(self) -> Iterator[None]:
        self._trainer._start_profiling()
        yield
        self._trainer._stop_profiling()

    def speed(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """Over the turns that may be trained on. The tokens of replays and judges are in `cost/tokens`."""
        turns = [turn for episode in episodes for turn in episode.training_turns()]
        prompts = sum(len(turn.prompt_ids) for turn in turns)
        responses = sum(len(turn.ids) for turn in turns)
        # verl only sums these, so one row holds the totals.
        totals = DataProto.from_dict(
            {"prompt_length": torch.tensor([prompts]), "response_length": torch.tensor([responses])},
            meta_info={"global_token_num": [prompts + responses]},
        )
        seconds = self._trainer.timing_raw
        ranks = self._trainer.actor_rollout_wg.world_size
        return compute_timing_metrics(totals, seconds) | compute_throughout_metrics(totals, seconds, ranks)

    def log(self, step: int, metrics: dict[str, float]) -> None:
        self._trainer.logger.log(data=metrics, step=step)

    def log_validation(self, episodes: Sequence[Episode]) -> None:
        self._trainer._maybe_log_val_generations(
            inputs=[episode.problem.text for episode in episodes],
            outputs=[episode.final.text for episode in episodes],
            scores=[episode.grade.score for episode in episodes],
        )

    def saved(self, step: int, checkpoint: Path) -> None:
        trainer = self._trainer
        trainer.checkpoint_callback.on_save(trainer=trainer, global_step=step, checkpoint_dir=str(checkpoint))
