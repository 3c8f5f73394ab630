"""Every turn gets its role's reward: the team's score, or the seat's payoff."""

from verl_arena.rollout.play import Play


async def credit(play: Play) -> None:
    rewards = play.episode.rewards
    part = "payoff" if play.episode.outcomes else "score"
    for turn in play.episode.turns:
        if turn.role in rewards:
            turn.pay(**{part: rewards[turn.role]})
