"""A role earns `G - G(-i)`: what the team loses when that role alone follows its baseline."""

from verl_arena.credit.roles import pay_roles, team_values
from verl_arena.play.play import Play


async def credit(play: Play) -> None:
    everyone = frozenset(play.settings.roles)
    without = {role: everyone - {role} for role in play.settings.roles}
    values = await team_values(play, [everyone, *without.values()])
    if values:
        pay_roles(play.episode, {role: values[everyone] - values[others] for role, others in without.items()})
