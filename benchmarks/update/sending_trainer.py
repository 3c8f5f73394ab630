"""A trainer that sends its full weights again and again, and writes the seconds a gigabyte to `timings.json`."""

import json
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import cast

import torch
from safetensors.torch import load_file, save_file
from verl.trainer.ppo.v1 import register_trainer

from verl_arena.plugins.episodes import EpisodeManager
from verl_arena.plugins.trainer import ArenaTrainer
from verl_arena.plugins.trainer.full_learner import FullLearner

TRAINER_MODE = "sending"
ROUNDS = 5


@register_trainer(TRAINER_MODE)
class Sending(ArenaTrainer):
    def fit(self, agent_loop_manager: EpisodeManager) -> None:
        self.start_loop(agent_loop_manager)
        stored = load_file(Path(self.instance.model.path, "model.safetensors"))
        weights = {name: weight.clone() for name, weight in stored.items()}
        gigabytes = sum(weight.nbytes for weight in weights.values()) / 1e9
        rounds = [
            {"sending": self._send(), "sharing": self._share(), "safetensors": _save_and_load(weights)}
            for _ in range(ROUNDS)
        ]
        medians = {name: median(timed[name] for timed in rounds) / gigabytes for name in rounds[0]}
        (self.run.path / "timings.json").write_text(json.dumps(medians | {"rounds": rounds}))

    def _send(self) -> float:
        """Time all that follows an update: gathering and rounding the weights, and vLLM's reload."""
        (learner,) = self.learners.values()
        cast(FullLearner, learner)._unsent = True
        learner.sleep_samplers()
        started = time.perf_counter()
        learner.wake_samplers()
        return time.perf_counter() - started

    def _share(self) -> float:
        """Time the trainer's part alone."""
        workers = self.actor_rollout_wg
        started = time.perf_counter()
        for names in workers.weight_buckets()[0]:
            workers.share_weights(names, [])
        workers.release_memory()
        return time.perf_counter() - started


def _save_and_load(weights: dict[str, torch.Tensor]) -> float:
    """safetensors only maps a file, so loading means copying into tensors that exist, as a model's do."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        started = time.perf_counter()
        save_file(weights, Path(folder, "weights"))
        for name, weight in load_file(Path(folder, "weights")).items():
            weights[name].copy_(weight)
        return time.perf_counter() - started
