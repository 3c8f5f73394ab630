"""Learning what a workflow and its credit rule do without a model, by playing them on made-up answers."""

import asyncio
import random
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from verl_arena.arena import Arena
from verl_arena.errors import ArenaError
from verl_arena.samplers.endpoint import Reply
from verl_arena.settings.run import Settings
from verl_arena.types.episode import Episode
from verl_arena.types.problem import Problem
from verl_arena.types.sampling import Completion, Sampling
from verl_arena.types.turn import Grade
from verl_arena.utils.seeds import derive_seed

_EPISODES = 16


class _StandIn:
    """For the sampler, the endpoints and the reward function, so that nothing is called, run or paid for."""

    def __init__(self, arena: Arena) -> None:
        self._chats = arena.chats

    async def generate(self, policy: str, prompt_ids: Sequence[int], sampling: Sampling, seed: int) -> Completion:
        # Another prompt gets another answer, as from a model, so a replay reuses no more than it would in a run.
        rng = random.Random(derive_seed(seed, hash(tuple(prompt_ids))))
        chat = self._chats.of(policy)
        ids = [rng.choice(sampling.allowed)] if sampling.allowed else chat.encode_text(f"{rng.random():.5f}")
        return Completion(ids, [-1.0] * len(ids), truncated=False)

    async def reply(self, messages: Any, sampling: Sampling, seed: int, tools: Any) -> Reply:
        return Reply(f"{random.Random(derive_seed(seed, str(messages))).random():.5f}", truncated=False)

    async def grade(self, problem: Problem, text: str) -> Grade:
        right = bool(text) and random.Random(text).random() < 0.5
        return Grade(float(right), correct=right)


def generations_an_episode(arena: Arena, problem: Problem) -> float:
    """The mean when half of the answers are right and no tool is called. The arena is of no other use afterwards."""
    groups = _rehearse(arena, problem)
    return fmean(sum(episode.cost["generations"] for episode in group) for group in groups) / arena.settings.samples


def trains_on_choices(settings: Settings, problem: Problem) -> bool:
    """False also if made-up answers bring the workflow to no end."""
    try:
        groups = _rehearse(Arena(settings), problem)
    except ArenaError:
        return False
    return any(turn.allowed for group in groups for episode in group for turn in episode.training_turns())


def _rehearse(arena: Arena, problem: Problem) -> list[list[Episode]]:
    stand_in: Any = _StandIn(arena)
    arena.sampler = arena.grader = stand_in
    arena.endpoints = dict.fromkeys(arena.endpoints, stand_in)
    samples = arena.settings.samples

    async def play() -> list[list[Episode]]:
        return [await arena.train(problem, samples, step + 1) for step in range(-(-_EPISODES // samples))]

    return asyncio.run(play())
