"""A candidate earns its contribution to a router's expected reward, although only the chosen one is graded."""

from collections.abc import Sequence

from verl_arena.credit import shared
from verl_arena.errors import ArenaError
from verl_arena.rollout.play import Play
from verl_arena.rollout.routing import predicted_reward, routing_probabilities


def routing_credit(
    scores: Sequence[float], chosen: int, reward: float, temperature: float, epsilon: float
) -> list[float]:
    """`D_i = sum_j p_j g_j - sum_{j != i} p_j(-i) g_j`, where `g_j = m_j + [j chosen] (reward - m_j) / p_j`."""
    if not epsilon > 0:
        raise ValueError("epsilon must be above 0, so that every candidate has a chance of being graded")
    if not 0 <= chosen < len(scores):
        raise ValueError(f"chosen={chosen} is not the index of one of {len(scores)} scores")
    p = routing_probabilities(scores, temperature, epsilon)
    g = [predicted_reward(score) for score in scores]
    g[chosen] += (reward - g[chosen]) / p[chosen]

    def expected(agents: list[int]) -> float:
        chances = routing_probabilities([scores[j] for j in agents], temperature, epsilon) if agents else []
        return sum(chance * g[j] for chance, j in zip(chances, agents, strict=True))

    everyone = list(range(len(scores)))
    return [expected(everyone) - expected([j for j in everyone if j != i]) for i in everyone]


async def credit(play: Play) -> None:
    """Turns that were no candidates get the team's score."""
    episode = play.episode
    if not episode.choices:
        raise ArenaError("arena.credit.name=doubly_robust needs a workflow that picks a turn with team.choose().")
    await shared.credit(play)
    if episode.grade.score is not None:
        for pick in episode.choices:
            credits = routing_credit(pick.scores, pick.chosen, episode.grade.score, pick.temperature, pick.epsilon)
            for turn, earned in zip(pick.candidates, credits, strict=True):
                turn.pay(credit=earned)
