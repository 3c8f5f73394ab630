"""A role earns its Shapley value: what it adds to the team, averaged over the orders in which the team could form."""

import functools
import itertools
import math
import random
from collections.abc import Callable, Hashable, Iterable, Sequence
from statistics import fmean, stdev
from typing import Annotated, TypeVar

from annotated_types import Ge, Le

from verl_arena.credit.roles import pay_roles, team_values
from verl_arena.rollout.play import Play

P = TypeVar("P", bound=Hashable)
MAX_EXACT = 20
EXACT_UP_TO, PERMUTATIONS = 5, 8


def shapley_values(players: Iterable[P], value: Callable[[frozenset[P]], float]) -> dict[P, float]:
    """The exact values. `value` is called once for each of the 2^n teams."""
    everyone = _distinct(players)
    n = len(everyone)
    values = {team: value(team) for team in _teams(everyone)}
    return {
        player: math.fsum(
            (values[team | {player}] - worth) / (n * math.comb(n - 1, len(team)))
            for team, worth in values.items()
            if player not in team
        )
        for player in everyone
    }


def sampled_shapley_values(
    players: Iterable[P], value: Callable[[frozenset[P]], float], permutations: int, seed: int = 0
) -> dict[P, tuple[float, float]]:
    """Each player's estimate and its standard error, from two or more random orders. They sum as the exact ones do."""
    everyone = _distinct(players)
    worth = functools.cache(value)
    gains: dict[P, list[float]] = {player: [] for player in everyone}
    for order in _orders(everyone, permutations, seed):
        for place, player in enumerate(order):
            gains[player].append(worth(frozenset(order[: place + 1])) - worth(frozenset(order[:place])))
    return {player: (fmean(own), stdev(own) / math.sqrt(permutations)) for player, own in gains.items()}


async def credit(
    play: Play,
    exact_up_to: Annotated[int, Ge(0), Le(MAX_EXACT)] = EXACT_UP_TO,
    permutations: Annotated[int, Ge(2)] = PERMUTATIONS,
) -> None:
    roles = list(play.settings.roles)
    seed = play.seed("shapley")
    exact = len(roles) <= exact_up_to
    teams = _teams(roles) if exact else _prefixes(_orders(roles, permutations, seed))
    values = await team_values(play, teams)
    if not values:
        return
    stats = play.episode.stats
    stats["credit/nobody/score"] = values[frozenset()]
    if exact:
        pay_roles(play.episode, shapley_values(roles, values.__getitem__))
    else:
        estimates = sampled_shapley_values(roles, values.__getitem__, permutations, seed)
        stats |= {f"credit/{role}/standard_error": error for role, (_, error) in estimates.items()}
        pay_roles(play.episode, {role: estimate for role, (estimate, _) in estimates.items()})


def most_replays(roles: int, exact_up_to: int = EXACT_UP_TO, permutations: int = PERMUTATIONS) -> int:
    every_team = 2**roles - 1
    return every_team if roles <= exact_up_to else min(every_team, permutations * (roles - 1) + 1)


def _distinct(players: Iterable[P]) -> list[P]:
    listed = list(players)
    if len(set(listed)) < len(listed):
        raise ValueError(f"a player is listed twice in {listed}")
    return listed


def _teams(players: Sequence[P]) -> list[frozenset[P]]:
    if len(players) > MAX_EXACT:
        raise ValueError(f"exact values are limited to {MAX_EXACT} players; use sampled_shapley_values")
    return [frozenset(team) for size in range(len(players) + 1) for team in itertools.combinations(players, size)]


def _orders(players: Sequence[P], count: int, seed: int) -> list[list[P]]:
    rng = random.Random(seed)
    return [rng.sample(players, len(players)) for _ in range(count)]


def _prefixes(orders: Iterable[Sequence[P]]) -> list[frozenset[P]]:
    """The teams that form along each order."""
    return [frozenset(order[:size]) for order in orders for size in range(len(order) + 1)]
