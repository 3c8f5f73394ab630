"""The loop's `Monitor` on verl's own timers, profiler, loggers and callback, so that a run reads like a plain one."""

import random
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import torch
from verl import DataProto
from verl.trainer.ppo.metric_utils import compute_throughout_metrics, compute_timing_metrics
from verl.utils.debug import marked_timer
from verl.utils.tracking import ValidationGenerationsLogger

from verl_arena.plugins.trainer.setup import ModelTrainer
from verl_arena.types.episode import Episode


class VerlMonitor:
    def __init__(self, trainer: ModelTrainer) -> None:
        self.seconds: dict[str, float] = {}
        """The time that each stage of this step has taken."""
        self._trainer = trainer
        logging = trainer.config.trainer
        self._backends = logging.logger
        self._shown_answers = logging.log_val_generations
        self._answer_logger = ValidationGenerationsLogger(logging.project_name, logging.experiment_name)

    def begin_run(self, step: int) -> None:
        self._trainer.start_after(step)

    def begin_step(self, step: int) -> None:
        self._trainer.global_steps = step
        self.seconds = {}

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        with marked_timer(stage, self.seconds):
            yield
        if stage == "gen":
            self._trainer.end_rollout_profile()

    def profiled(self) -> AbstractContextManager[None]:
        return self._trainer.profiled()

    def speed(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """Count the turns that may be trained on. The tokens of replays and judges are in `cost/tokens`."""
        turns = [turn for episode in episodes for turn in episode.training_turns()]
        prompts = sum(len(turn.prompt_ids) for turn in turns)
        responses = sum(len(turn.ids) for turn in turns)
        # verl only sums these, so one row holds the totals.
        totals = DataProto.from_dict(
            {"prompt_length": torch.tensor([prompts]), "response_length": torch.tensor([responses])},
            meta_info={"global_token_num": [prompts + responses]},
        )
        ranks = self._trainer.actor_rollout_wg.world_size
        return compute_timing_metrics(totals, self.seconds) | compute_throughout_metrics(totals, self.seconds, ranks)

    def log(self, step: int, metrics: dict[str, float]) -> None:
        self._trainer.logger.log(data=metrics, step=step)

    def log_validation(self, episodes: Sequence[Episode]) -> None:
        """Show the loggers `trainer.log_val_generations` answers, to the same problems each time."""
        if shown := random.Random(0).sample(episodes, min(self._shown_answers, len(episodes))):
            rows = [(episode.problem.text, episode.final.text, episode.grade.score) for episode in shown]
            self._answer_logger.log(self._backends, rows, self._trainer.global_steps)

    def saved(self, step: int, checkpoint: Path) -> None:
        trainer = self._trainer
        trainer.checkpoint_callback.on_save(trainer=trainer, global_step=step, checkpoint_dir=str(checkpoint))
