"""What the rules that credit whole roles have in common."""

import asyncio
from collections.abc import Iterable, Mapping

from verl_arena.rollout.play import Play
from verl_arena.types.episode import Episode


async def team_values(play: Play, teams: Iterable[frozenset[str]]) -> dict[frozenset[str], float] | None:
    """Each team's score when all other roles follow their baselines. None if the reward could not score one."""

    async def value(team: frozenset[str]) -> float | None:
        absent = play.settings.roles.keys() - team
        episode = await play.replay(without=absent) if absent else play.episode
        return episode.grade.score

    distinct = list(dict.fromkeys(teams))
    scores = await asyncio.gather(*map(value, distinct))
    values = {team: score for team, score in zip(distinct, scores, strict=True) if score is not None}
    return values if len(values) == len(distinct) else None


def pay_roles(episode: Episode, credits: Mapping[str, float]) -> None:
    """Pay each role its credit. Turns that are compared one by one share it, so that talking more earns no more."""
    for role, credit in credits.items():
        episode.stats[f"credit/{role}"] = credit
        turns = [turn for turn in episode.turns if turn.role == role]
        shares = len({turn.seat for turn in turns})
        for turn in turns:
            turn.pay(credit=credit / shares)
