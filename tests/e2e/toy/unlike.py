"""A game in which each seat has a target of its own."""

import asyncio
import string

from toy import share

from verl_arena import Outcome


def echo(text: str) -> str:
    """Say it again."""
    return text


async def unlike(problem, team) -> Outcome:
    speller, counter = await asyncio.gather(team.speller.say("Write it."), team.counter.say("Write it."))
    await team.picker.say("Ready?", choices=["yes", "yes 1", "no"])
    picker = await team.picker.say("Pick.", choices=["up", "up 1", "down"])
    for role in team:
        if role.name == "onlooker":
            await role.say("Look.", tools=[echo])
    letters, digits = share(speller.text, string.ascii_letters), share(counter.text, string.digits)
    return Outcome({"speller": letters, "counter": digits, "picker": float(picker.text == "up 1")})
