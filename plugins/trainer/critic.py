"""PPO's critic: verl's own value model, shared by all policies."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from verl.utils.metric import reduce_metrics

from verl_arena.plugins.trainer.batch import balanced, build_batch, store_output
from verl_arena.storage.run_folder import CRITIC
from verl_arena.training.interfaces import Metrics, Timer
from verl_arena.training.samples import Sample


class Critic:
    def __init__(self, workers: Any, rows_multiple: int, timed: Timer) -> None:
        self._workers = workers
        self._rows_multiple = rows_multiple
        self._timed = timed
        self._samples: list[Sample] = []

    def annotate(self, samples: Sequence[Sample]) -> None:
        """Add the samples' values, and keep the samples for the next update."""
        rows = balanced(samples, self._workers.world_size, self._rows_multiple)
        batch = build_batch(rows, compute_loss=False)
        with self._timed("values"):
            store_output(rows, "values", self._workers.infer_batch(batch).get()["values"], batch)
        self._samples += samples

    def update(self) -> Metrics:
        """Take one optimizer step on the samples of all policies, which have their returns by now."""
        samples, self._samples = self._samples, []
        if not samples:
            return {}
        rows = balanced(samples, self._workers.world_size, self._rows_multiple)
        batch = build_batch(rows, global_batch_size=len(samples), mini_batch_size=len(rows))
        with self._timed("update_critic"):
            metrics = reduce_metrics(self._workers.train_mini_batch(batch).get()["metrics"])
        return {f"critic/{name.removeprefix('critic/')}": float(value) for name, value in metrics.items()}

    def save(self, checkpoint: Path, step: int) -> None:
        self._workers.save_checkpoint(str(checkpoint / CRITIC), None, step)

    def load(self, checkpoint: Path) -> None:
        self._workers.load_checkpoint(local_path=str(checkpoint / CRITIC), del_local_after_load=False)
