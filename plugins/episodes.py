"""Playing episodes on Ray workers. `EpisodeManager` stands where verl's agent-loop manager would."""

import asyncio
import contextlib
import itertools
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from operator import methodcaller
from typing import Any

import ray
from ray.exceptions import GetTimeoutError
from verl.workers.rollout.llm_server import LLMServerClient

from verl_arena.arena import Arena
from verl_arena.errors import ArenaError
from verl_arena.plugins.rollout.requests import ServerSampler, ServerScorer
from verl_arena.samplers.router import Router
from verl_arena.settings.run import Settings
from verl_arena.settings.seats import SCORER
from verl_arena.storage.run_folder import RunFolder
from verl_arena.training.interfaces import Pending
from verl_arena.types.episode import Episode
from verl_arena.types.match import Match
from verl_arena.types.problem import Problem
from verl_arena.utils import secrets
from verl_arena.utils.notices import listen
from verl_arena.utils.progress import doing, show_elsewhere

_PROBLEMS_A_CALL = 16
_CALLS_AT_ONCE = 64
_CLOSE_SECONDS = 15
_BUSY_SECONDS = 30
"""How much longer than `arena.episode_timeout` a worker may take to answer, since a big step keeps it busy."""
_ticket = ContextVar("ticket", default=0)
_Call = Callable[[Arena], Awaitable[list[Episode]]]


class EpisodeWorker:
    def __init__(self, settings: Settings, run: RunFolder, known_secrets: secrets.Known) -> None:
        secrets.learn(known_secrets)
        # On a cluster, this node may not see the folder. Its output reaches the run's log.
        listen(run.announce if run.path.is_dir() else print)
        show_elsewhere()
        self._arena = Arena(settings, is_checked=True)
        self._slots = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._turns = Counter[int]()
        self._arena.on_turn = lambda turn: self._turns.update([_ticket.get()])

    async def close(self) -> None:
        await self._arena.close()

    async def connect(self, clients: Mapping[str, LLMServerClient]) -> float:
        """Sample through these clients from now on. Return the time limit of an episode."""
        samplers = {host: ServerSampler(client) for host, client in clients.items()}
        self._arena.sampler = Router(self._arena.settings, samplers)
        if reward_model := self._arena.grader.reward_model:
            reward_model.scorer = ServerScorer(clients[SCORER])
        return self._arena.settings.arena.episode_timeout

    async def restore(self, snapshot: Any) -> None:
        self._arena.recipe.restore(snapshot)

    async def run(self, ticket: int, calls: Sequence[_Call]) -> list[list[Episode]]:
        """Roll out a group for each call, and count their turns under the ticket."""
        _ticket.set(ticket)
        async with self._slots:
            return await asyncio.gather(*(call(self._arena) for call in calls))

    async def turns(self) -> Counter[int]:
        """Return the turns so far by ticket. The answer also shows that the event loop is not blocked."""
        return self._turns

    async def probe(self, seating: Mapping[str, str]) -> dict[str, float]:
        return await self._arena.probe(seating)


def start_workers(settings: Settings, run: RunFolder, count: int) -> list[Any]:
    # The worker limits its calls itself, so that `turns` never queues behind them.
    worker = ray.remote(EpisodeWorker).options(num_cpus=0, scheduling_strategy="SPREAD", max_concurrency=10_000)
    return [worker.remote(settings, run, secrets.known()) for _ in range(count)]


class EpisodeManager:
    """Results come back as Ray futures, so a dead worker or a wrong config stops the run at once."""

    def __init__(self, workers: Sequence[Any]) -> None:
        self._workers = workers
        self._tickets = itertools.count(1)
        self._episode_timeout = math.inf
        self._polls: dict[Any, tuple[Any, float]] = {}
        """By worker, the call of `turns` that it has not answered yet, and when that was made."""
        self._turns: dict[Any, Counter[int]] = {}
        """By worker, its latest answer."""
        self._turns_a_problem: dict[str, float] = {}
        """By kind, in its last batch. An episode ends late, so its turns show more of the progress."""
        self.while_waiting: Callable[[], None] = lambda: None
        """Called every second while episodes are played. What it raises ends the wait."""

    @classmethod
    def create(cls, reward_loop_worker_handles: Sequence[Any], **unused: Any) -> "EpisodeManager":
        """The episode workers grade too, so they arrive as the trainer's reward workers."""
        return cls(reward_loop_worker_handles)

    def connect(self, clients: Mapping[str, LLMServerClient]) -> None:
        """Connect the workers to the samplers of each model instance."""
        self._episode_timeout = max(ray.get([worker.connect.remote(clients) for worker in self._workers]))

    def close(self) -> None:
        """Have the workers end their tool servers, before Ray kills them. One that has died cannot."""
        closing = [worker.close.remote() for worker in self._workers]
        ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)

    def share(self, snapshot: Any) -> None:
        """Give every worker a copy of the recipe's state."""
        if snapshot is not None:
            stored = ray.put(snapshot)
            # This happens within a step's update, where a stop could not save.
            self._wait([worker.restore.remote(stored) for worker in self._workers], within=math.inf)

    def begin(self, problems: Sequence[Problem], samples: int, step: int, matches: Sequence[Match | None]) -> Pending:
        pairs = zip(problems, matches, strict=True)
        calls = [methodcaller("train", problem, samples, step, match=match) for problem, match in pairs]
        return self._begin("train", calls)

    def validate(
        self, problems: Sequence[Problem], samples: int, seating: Mapping[str, str], match: Match | None
    ) -> list[Episode]:
        calls = [methodcaller("validate", problem, samples, seating, match=match) for problem in problems]
        return self._begin("validate", calls)()

    def probe(self, seating: Mapping[str, str]) -> dict[str, float]:
        return self._wait(self._workers[0].probe.remote(seating))

    def _begin(self, kind: str, calls: Sequence[_Call]) -> Pending:
        """Spread the calls, one for each problem, over the workers."""
        workers = self._workers
        # Several in a call, once there are enough to keep the workers' shares even.
        size = min(_PROBLEMS_A_CALL, max(1, len(calls) // (4 * len(workers))))
        ticket = next(self._tickets)
        futures = [
            workers[index % len(workers)].run.remote(ticket, calls[first : first + size])
            for index, first in enumerate(range(0, len(calls), size))
        ]

        def wait(within: float | None = None) -> list[Episode]:
            expected = round(self._turns_a_problem.get(kind, 0) * len(calls))
            with doing("", expected or None, "turns") as task:

                def show_progress() -> None:
                    task.done = self._turns_of(ticket)
                    task.total = max(expected, task.done) if expected else None

                results = self._wait(futures, within, show_progress)
            if task.done:
                self._poll()
                self._turns_a_problem[kind] = self._turns_of(ticket) / len(calls)
            return [episode for groups in results for group in groups for episode in group]

        return wait

    def _turns_of(self, ticket: int) -> int:
        return sum(turns[ticket] for turns in self._turns.values())

    def _poll(self) -> None:
        """Ask the workers for their turns. Raise if one has not answered for longer than an episode may take."""
        for worker in self._workers:
            if worker not in self._polls:
                self._polls[worker] = worker.turns.remote(), time.monotonic()
        calls = [call for call, _ in self._polls.values()]
        answered, _ = ray.wait(calls, num_returns=len(calls), timeout=1)
        for worker, (call, asked_at) in list(self._polls.items()):
            if call in answered:
                del self._polls[worker]
                self._turns[worker] = ray.get(call)
            elif time.monotonic() - asked_at > self._episode_timeout + _BUSY_SECONDS:
                raise ArenaError(
                    f"An episode worker has been blocked for over arena.episode_timeout={self._episode_timeout:g} s. "
                    "An `async def` workflow, hook, tool or reward function runs on without an `await`, as in "
                    "time.sleep or an endless loop. Move that work into `await verl_arena.in_thread(function)`."
                )

    def _wait(self, futures: Any, within: float | None = None, show_progress: Callable[[], None] = lambda: None) -> Any:
        """Return the futures' results. With `within`, ignore stop requests, and wait at most so many seconds."""
        deadline = time.monotonic() + (math.inf if within is None else within)
        while True:
            with contextlib.suppress(GetTimeoutError):
                return ray.get(futures, timeout=1)
            if within is None:
                self.while_waiting()
            if time.monotonic() >= deadline:
                raise TimeoutError(f"The episodes did not end within {within:g} s.")
            self._poll()
            show_progress()
