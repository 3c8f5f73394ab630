"""A role earns `G - G(-i)`: what the team loses when that role alone follows its baseline."""

import asyncio

from verl_arena.credit.roles import pay_roles, team_values
from verl_arena.rollout.play import Play


async def credit(play: Play) -> None:
    if play.episode.outcomes:
        await asyncio.gather(*(_credit_seat(play, role) for role in play.episode.outcomes))
        return
    everyone = frozenset(play.settings.roles)
    without = {role: everyone - {role} for role in play.settings.roles}
    values = await team_values(play, [everyone, *without.values()])
    if values:
        pay_roles(play.episode, {role: values[everyone] - values[others] for role, others in without.items()})


async def _credit_seat(play: Play, role: str) -> None:
    """In a game, `G` is the seat's own payoff, and each of its turns gets all of the credit."""
    episode = play.episode
    if turns := [turn for turn in episode.turns if turn.role == role]:
        earned = episode.outcomes[role] - (await play.replay(without=[role])).outcomes[role]
        episode.stats[f"credit/{role}"] = earned
        for turn in turns:
            turn.pay(credit=earned)
