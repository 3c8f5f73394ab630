"""Playing episodes on Ray workers. `EpisodeManager` stands where verl's agent-loop manager would."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayActorError
from verl.workers.rollout.llm_server import LLMServerClient

from verl_arena.arena import Arena
from verl_arena.episode import Episode
from verl_arena.errors import ArenaError
from verl_arena.plugins.failures import describe_death
from verl_arena.problem import Problem
from verl_arena.sampling import Completion, Sampling
from verl_arena.settings import Settings


class ServerSampler:
    """The rollout servers, through verl's load balancer."""

    def __init__(self, client: LLMServerClient) -> None:
        self._client = client

    async def generate(self, policy: str, prompt_ids: Sequence[int], sampling: Sampling, seed: int) -> Completion:
        try:
            output = await self._client.generate(
                # The balancer keeps one id on one server, where equal prompts share their prefill.
                request_id=f"{policy}/{hash(tuple(prompt_ids))}",
                prompt_ids=list(prompt_ids),
                sampling_params=asdict(sampling),
                policy=policy,
                seed=seed,
            )
        except RayActorError as error:
            raise ArenaError(describe_death(error)) from None
        return Completion(output.token_ids, output.log_probs, truncated=output.stop_reason == "length")


class EpisodeWorker:
    def __init__(self, settings: Settings) -> None:
        self._arena = Arena(settings)

    async def connect(self, client: LLMServerClient) -> None:
        self._arena.sampler = ServerSampler(client)

    async def restore(self, snapshot: Any) -> None:
        self._arena.recipe.restore(snapshot)

    async def train(self, problem: Problem, samples: int, step: int) -> list[Episode]:
        return await self._arena.train(problem, samples, step)

    async def validate(self, problem: Problem, samples: int, seating: Mapping[str, str]) -> list[Episode]:
        return await self._arena.validate(problem, samples, seating)


def start_workers(settings: Settings, count: int) -> list[Any]:
    worker = ray.remote(EpisodeWorker).options(num_cpus=0, scheduling_strategy="SPREAD")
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
        futures = [
            getattr(self._workers[index % len(self._workers)], method).remote(problem, *args)
            for index, problem in enumerate(problems)
        ]
        while True:
            try:
                return [episode for group in ray.get(futures, timeout=1) for episode in group]
            except GetTimeoutError:
                self.while_waiting()
