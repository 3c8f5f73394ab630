"""The turn that the workflow returned gets the score, as does one that a router chose. The others get 0."""

from verl_arena.rollout.play import Play


async def credit(play: Play) -> None:
    episode = play.episode
    winners = [episode.final, *(choice.candidates[choice.chosen] for choice in episode.choices)]
    if episode.grade.score is not None:
        for turn in episode.turns:
            turn.pay(score=episode.grade.score if turn in winners else 0.0)
