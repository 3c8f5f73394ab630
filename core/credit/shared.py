"""Every turn gets the team's score."""

from verl_arena.play.play import Play


async def credit(play: Play) -> None:
    score = play.episode.grade.score
    if score is not None:
        for turn in play.episode.turns:
            turn.pay(score=score)
