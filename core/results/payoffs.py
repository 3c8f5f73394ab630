"""Payoffs and wins, by seat and by opponent. An episode that ends in an answer has none."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from verl_arena.settings.game import SNAPSHOTS
from verl_arena.types.episode import Episode


def is_ours(episode: Episode, role: str) -> bool:
    """Tell whether the run's own policy had this role, and not an opponent."""
    return not episode.match or role == episode.match.role


def our_payoffs(episode: Episode) -> dict[str, float]:
    return {role: payoff for role, payoff in episode.outcomes.items() if is_ours(episode, role)}


def against_opponents(episodes: Sequence[Episode]) -> Sequence[Episode]:
    """Return the episodes against opponents, since self-play says nothing about strength. Without any, return all."""
    return [episode for episode in episodes if episode.match] or episodes


def margin(payoffs: Mapping[str, float], role: str) -> float:
    """Return a seat's payoff, less the mean of the others'. A side that got no payoff counts as 0."""
    others = [payoff for other, payoff in payoffs.items() if other != role]
    return payoffs.get(role, 0) - fmean(others or [0])


def result_of(lead: float) -> float:
    """Return 1 for a win, 0.5 for a draw and 0 for a loss."""
    return 0.5 if abs(lead) < 1e-9 else float(lead > 0)


def wins(payoffs: Mapping[str, float], role: str) -> dict[str, bool]:
    """Tell whether a seat has the highest payoff (`win`), or all are equal (`draw`). A seat alone has neither."""
    if len(payoffs) < 2:
        return {}
    best = max(payoffs.values())
    is_draw = min(payoffs.values()) == best
    return {"win": payoffs[role] == best and not is_draw, "draw": is_draw}


def payoff_metrics(episode: Episode, prefix: str) -> Iterator[tuple[str, float]]:
    """Yield our seats' payoffs and wins. Those against an opponent also count for the plain `payoff` and `win`."""
    for role, payoff in our_payoffs(episode).items():
        scopes = [f"seat/{role}/"]
        if match := episode.match:
            opponent = match.opponent if match.snapshot is None else SNAPSHOTS
            scopes = ["", f"against/{opponent}/", f"against/{opponent}/{role}/"]
        for name, value in {"payoff": payoff, **wins(episode.outcomes, role)}.items():
            for scope in scopes:
                yield prefix + scope + name, value
