"""A role earns `G - G(-i)`: what the team loses when that role alone follows its baseline."""

import asyncio

from verl_arena.credit.roles import pay_roles
from verl_arena.rollout.play import Play
from verl_arena.types.episode import Episode


async def credit(play: Play) -> None:
    """`G` is the role's own reward. If a replay has none, no role is paid."""
    rewards = {role: _reward(play.episode, role) for role in play.settings.roles}
    earned = {role: reward for role, reward in rewards.items() if reward is not None}
    replays = await asyncio.gather(*(play.replay(without=[role]) for role in earned))
    credits = {}
    for role, replay in zip(earned, replays, strict=True):
        without = _reward(replay, role)
        if without is None:
            return
        credits[role] = earned[role] - without
    pay_roles(play.episode, credits)


def _reward(episode: Episode, role: str) -> float | None:
    """Unlike `episode.rewards`, this gives the team's score to a role that did not speak."""
    return episode.outcomes.get(role, episode.grade.score)
