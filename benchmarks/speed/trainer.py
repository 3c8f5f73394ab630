"""A trainer that times its steps beside verl's own, and weighs extra policies. It writes `timings.json`."""

import asyncio
import gc
import json
import time
from collections.abc import Sequence
from statistics import median
from typing import Any, cast

import psutil
import ray
from verl.trainer.ppo.v1 import register_trainer

from benchmarks.speed import work
from benchmarks.speed.steps import Handed
from benchmarks.verl_step import verl_step
from verl_arena import Problem, Turn
from verl_arena.plugins.episodes import EpisodeManager, ServerSampler
from verl_arena.plugins.trainer import ArenaTrainer
from verl_arena.plugins.trainer.adapter_learner import AdapterLearner
from verl_arena.storage.checkpoint import PolicyState
from verl_arena.training.updates import learn_from
from verl_arena.utils.memory import release_freed_memory

TRAINER_MODE = "bench"


@register_trainer(TRAINER_MODE)
class Bench(ArenaTrainer):
    def fit(self, agent_loop_manager: EpisodeManager) -> None:
        self._loop = self.start_loop(agent_loop_manager)
        self._ours("abab")
        results: dict[str, Any] = self._memory()
        rounds = [self._round() for _ in range(work.REPEATS)]
        results |= {name: median(timed[name] for timed in rounds) for name in rounds[0]}
        (self.run.path / "timings.json").write_text(json.dumps(results | {"rounds": rounds}))

    def _round(self) -> dict[str, float]:
        """verl's step does the same work whatever the rewards are, so one timing of it serves both comparisons."""
        timed = {"one_policy": self._ours("aaaa"), "half_flat": self._ours("abab", flat=(0, 1))}
        timed |= {
            "two_policies": self._ours("abab"),
            "generation": self.monitor.seconds["gen"],
            "update": self.monitor.seconds["update_actor"],
        }
        return timed | {"verl": self._verls(), "tokens": sum(turn.tokens for turn in self._turns)}

    def _ours(self, roles: str, flat: Sequence[int] = ()) -> float:
        Handed.problems = [
            Problem(text, "0", str(n), extra={"role": roles[n], "flat": n in flat})
            for n, text in enumerate(work.PROBLEMS)
        ]
        self.monitor.seconds = {}
        started = time.perf_counter()
        _, episodes = self._loop.train_step()
        seconds = time.perf_counter() - started
        self._turns: list[Turn] = [episode.final for episode in episodes]
        return seconds

    def _verls(self) -> float:
        """One policy answers the same prompts. verl's weight sync and its replay buffer's waits are not counted."""
        sampler, sampling, timing = ServerSampler(self.get_llm_client()), self.settings.sampling, dict[str, float]()

        async def generate() -> None:
            await asyncio.gather(*(sampler.generate("a", t.prompt_ids, sampling, n) for n, t in enumerate(self._turns)))

        started = time.perf_counter()
        asyncio.run(generate())
        self.actor_rollout_wg.select_policy("a", 1e-6)
        verl_step(self, self._turns, timing)
        return time.perf_counter() - started - timing["gen"]

    def _memory(self) -> dict[str, float]:
        """Seven more policies, each updated once and sent to the sampler."""
        learner = cast(AdapterLearner, self.learners["a"])
        before, shape = self._held(), learner.adapter_shape("a")
        for name in "cdefghi":
            learner.add_policy(name, PolicyState(shape.fresh(ord(name))))
            learn_from(self._turns[:2], name, 1e-6, learner, self.estimator, self.monitor.timed)
            learner.wake_samplers()
        extra = (self._held() - before) / 7
        learner.adapters = {name: learner.adapters[name] for name in "ab"}
        return {"extra_policy_bytes": extra, "adapter_bytes": sum(value.nbytes for value in shape.weights.values())}

    def _held(self) -> int:
        """The proportional memory of the run's processes, once they have handed freed memory back."""

        def trim(*unused: Any) -> None:
            gc.collect()
            release_freed_memory()

        servers = [replica.server_handle for replica in self.llm_server_manager.get_replicas()]
        ray.get([actor.__ray_call__.remote(trim) for actor in (*self.actor_rollout_wg.workers, *servers)])
        trim()
        driver = next(parent for parent in psutil.Process().parents() if "verl.trainer.main_ppo" in parent.cmdline())
        alive = (child for child in driver.children(recursive=True) if child.status() != psutil.STATUS_ZOMBIE)
        return sum(process.memory_full_info().pss for process in alive)
