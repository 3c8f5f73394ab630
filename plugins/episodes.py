"""Playing episodes on Ray workers. `EpisodeManager` stands where verl's agent-loop manager would."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ray
from ray.exceptions import GetTimeoutError
from verl.workers.rollout.llm_server import LLMServerClient

from verl_arena.arena import Arena
from verl_arena.episode import Episode
from verl_arena.plugins.rollout.requests import ServerSampler
from verl_arena.problem import Problem
from verl_arena.settings import Settings

_PROBLEMS_A_CALL = 16
_CALLS_AT_ONCE = 64


class EpisodeWorker:
    def __init__(self, settings: Settings) -> None:
        self._arena = Arena(settings)

    async def connect(self, client: LLMServerClient) -> None:
        self._arena.sampler = ServerSampler(client)

    async def restore(self, snapshot: Any) -> None:
        self._arena.recipe.restore(snapshot)

    async def train(self, problems: Sequence[Problem], samples: int, step: int) -> list[list[Episode]]:
        return await asyncio.gather(*(self._arena.train(problem, samples, step) for problem in problems))

    async def validate(
        self, problems: Sequence[Problem], samples: int, seating: Mapping[str, str]
    ) -> list[list[Episode]]:
        return await asyncio.gather(*(self._arena.validate(problem, samples, seating) for problem in problems))


def start_workers(settings: Settings, count: int) -> list[Any]:
    worker = ray.remote(EpisodeWorker).options(num_cpus=0, scheduling_strategy="SPREAD", max_concurrency=_CALLS_AT_ONCE)
    return [worker.remote(settings) for _ in range(count)]


class EpisodeManager:
    """Results come back as Ray futures, so a dead worker or an exception in a workflow stops the run at once."""

    def __init__(self, workers: Sequence[Any]) -> None:
        self._workers = workers
        self.while_waiting: Callable[[], None] = lambda: None
        """Called every second while episodes are played. What it raises ends the wait."""

    @classmethod
    def create(
        cls, llm_client: LLMServerClient, reward_loop_worker_handles: Sequence[Any], **unused: Any
    ) -> "EpisodeManager":
        """The episode workers grade too, so they arrive as the trainer's reward workers."""
        ray.get([worker.connect.remote(llm_client) for worker in reward_loop_worker_handles])
        return cls(reward_loop_worker_handles)

    def share(self, snapshot: Any) -> None:
        """Give every worker a copy of the recipe's state."""
        if snapshot is not None:
            stored = ray.put(snapshot)
            ray.get([worker.restore.remote(stored) for worker in self._workers])

    def train(self, problems: Sequence[Problem], samples: int, step: int) -> list[Episode]:
        return self._play("train", problems, samples, step)

    def validate(self, problems: Sequence[Problem], samples: int, seating: Mapping[str, str]) -> list[Episode]:
        return self._play("validate", problems, samples, seating)

    def _play(self, method: str, problems: Sequence[Problem], *args: Any) -> list[Episode]:
        workers = self._workers
        # Several in a call, once there are enough to keep the workers' shares even.
        size = min(_PROBLEMS_A_CALL, max(1, len(problems) // (4 * len(workers))))
        futures = [
            getattr(workers[index % len(workers)], method).remote(problems[first : first + size], *args)
            for index, first in enumerate(range(0, len(problems), size))
        ]
        while True:
            try:
                return [episode for call in ray.get(futures, timeout=1) for group in call for episode in group]
            except GetTimeoutError:
                self.while_waiting()
