"""A game of varying length, with conversations, moves of several tokens, a forced move and free text."""

from verl_arena import Outcome


async def duel(problem, team) -> Outcome:
    await team.first.say("Greet them.")
    lead = 0
    for _ in range(team.rng.randint(1, 4)):
        mine = await team.first.say(f"You lead by {lead}.", choices=["up", "up 1", "up 12", "down"])
        await team.second.say("Wait.", choices=["ok"])
        theirs = await team.second.say(f"They say {mine.text}.", choices=["1", "10", "222"])
        lead += len(mine.text) - 2 * len(theirs.text)
    return Outcome({"first": lead, "second": -lead})


def last_move(messages, choices, rng):
    return choices[-1] if choices else "Hello."
