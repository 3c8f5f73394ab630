"""Draft, then challenge."""

import asyncio
from collections.abc import Callable

from verl_arena import Problem, Team, Turn


async def draft_then_challenge(problem: Problem, team: Team, summarize: Callable[[str], str]) -> Turn:
    """The challenger answers after reading a summary of the draft."""
    draft = await team.drafter.say()
    return await team.challenger.say(summary=summarize(draft.text), final=True)


async def side_by_side(problem: Problem, team: Team) -> Turn:
    """Both answer from the problem alone, and the challenger's answer stands."""
    turns: tuple[Turn, Turn] = await asyncio.gather(team.drafter.say(), team.challenger.say(final=True))
    return turns[1]
