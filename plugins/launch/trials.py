"""Trying a run's tools and its reward before Ray starts."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from verl_arena.arena import Arena
from verl_arena.recipe import overrides
from verl_arena.results.console import printable
from verl_arena.rollout.grading import VERLS, Reward
from verl_arena.rollout.reward_model import RewardModel
from verl_arena.rollout.self_check import check_rewards
from verl_arena.rollout.verl_sources import kind_of
from verl_arena.toolkit.tool import Offered
from verl_arena.types.message import Message
from verl_arena.types.problem import Problem
from verl_arena.utils.notices import notice
from verl_arena.utils.retry import AT_THE_START, waiting

_SOURCES_SHOWN = 20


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
    problems = list(filter(arena.settings.is_graded, problems))
    load_rewards(arena, problems)
    if overrides(arena.recipe, "grade"):
        return []
    tried = asyncio.run(check_rewards(arena.grader, problems, arena.settings.arena.reward.check_rows))
    return [*_lines_by_source(arena, problems), *tried]


def own_reward_lines(arena: Arena) -> list[str]:
    """Name each role's own reward."""
    return [
        f"graded by   {_name_of(arena.grader.own[name])}: the {name}'s own turns, with weight {role.reward.weight:g}"
        for name, role in arena.settings.roles.items()
        if role.reward
    ]


def _lines_by_source(arena: Arena, problems: Sequence[Problem]) -> list[str]:
    by_reward, taken_over = defaultdict(list), []
    for source in dict.fromkeys(problem.source for problem in problems):
        reward = arena.grader.function_for(source)
        by_reward[_name_of(reward)].append("rows without a source" if source in ("", "default") else printable(source))
        is_ours = not isinstance(reward, RewardModel) and reward.module and reward.name == kind_of(source)
        if is_ours and source not in arena.settings.arena.reward.by_source:
            taken_over.append(printable(source))
    lines = [f"graded by   {name}: {_some(sources)}" for name, sources in by_reward.items()]
    if taken_over:
        notice(f"verl has scorers of its own for {_some(taken_over)}. arena.reward.name={VERLS} uses those")
    return lines


def _name_of(reward: Reward) -> str:
    if isinstance(reward, RewardModel):
        return "the reward model"
    if reward.module:
        return "verl's own scorers" if reward.name == VERLS else f"the built-in {reward.name} reward"
    return f"your {reward.name}"


def _some(sources: Sequence[str]) -> str:
    rest = len(sources) - _SOURCES_SHOWN
    return ", ".join(sources[:_SOURCES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")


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
