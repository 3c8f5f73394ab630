"""Every turn gets the team's score, or in a game its own seat's payoff."""

from collections.abc import Sequence

from verl_arena.rollout.play import Play


async def credit(play: Play) -> None:
    episode = play.episode
    for turn in episode.turns:
        if turn.role in episode.outcomes:
            turn.pay(payoff=episode.outcomes[turn.role])
        elif episode.grade.score is not None:
            turn.pay(score=episode.grade.score)


async def credit_all(plays: Sequence[Play]) -> None:
    for play in plays:
        await credit(play)
