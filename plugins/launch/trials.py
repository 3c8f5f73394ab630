"""Trying a run's tools and its reward before Ray starts."""

import asyncio
from collections.abc import Sequence

from verl_arena.arena import Arena
from verl_arena.recipe import Recipe
from verl_arena.results.console import printable
from verl_arena.rollout.self_check import check_rewards
from verl_arena.toolkit.tool import Offered
from verl_arena.types.message import Message
from verl_arena.types.problem import Problem
from verl_arena.utils.retry import AT_THE_START, waiting


def try_tools(arena: Arena) -> tuple[list[str], dict[str, int]]:
    """The header's lines, and by role the tokens that its tools add to a prompt."""

    async def trial() -> tuple[list[str], dict[str, int]]:
        try:
            with waiting(AT_THE_START):
                offered = {name: await arena.toolkit.offer([name]) for name in arena.settings.arena.tools}
            tokens = {role: await _tokens_of_tools(arena, role) for role in arena.settings.roles}
        finally:
            await arena.toolkit.close()
        return [f"tools       {name}: {', '.join(map(_label, tools))}" for name, tools in offered.items()], tokens

    return asyncio.run(trial())


def load_rewards(arena: Arena, problems: Sequence[Problem]) -> None:
    """Load and check each reward function that these problems need."""
    for source in {problem.source for problem in problems}:
        arena.grader.function_for(source)


def try_reward(arena: Arena, problems: Sequence[Problem]) -> list[str]:
    """Try the reward functions on some of the problems, and return the header's lines. A game has none."""
    if arena.game:
        return []
    load_rewards(arena, problems)
    if type(arena.recipe).grade is not Recipe.grade:
        return []
    return asyncio.run(check_rewards(arena.grader, problems, arena.settings.arena.reward.check_rows))


async def _tokens_of_tools(arena: Arena, role: str) -> int:
    seat = arena.settings.roles[role]
    if seat.endpoint:
        return 0
    tools = await arena.toolkit.offer(seat.tools)
    plain: list[Message] = [{"role": "system", "content": "."}, {"role": "user", "content": "?"}]
    most = 0
    for seating in arena.settings.seatings():
        chat = arena.chats.of(seating[role])
        # Also without tools of its own, since the workflow may give it some in this format.
        form = await arena.toolkit.format_for(role, chat, tools)
        if tools:
            most = max(most, len(chat.encode(form.introduce(plain), tools=form.schemas)) - len(chat.encode(plain)))
    return most


def _label(tool: Offered) -> str:
    return printable(tool.name) + (" (side effects)" if tool.side_effects else "")
