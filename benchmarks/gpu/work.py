"""The reward that both runs use, and our run's workflow and credit."""

import asyncio
import zlib
from typing import Any

from verl_arena import Play, Problem, Team, Turn


def compute_score(solution_str: str, **unused: Any) -> float:
    """A coin, so that hardly a group is flat and no update is cut short."""
    return float(zlib.crc32(solution_str.encode()) % 2)


async def each_answers(problem: Problem, team: Team) -> Turn:
    return (await asyncio.gather(*(role.say() for role in team)))[0]


async def own_score(play: Play) -> None:
    for turn in play.episode.turns:
        turn.pay(score=(await play.grade(turn)).score or 0.0)
