"""A game's figures: payoffs and win rates, by seat and by opponent."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from verl_arena.settings.game import SNAPSHOTS
from verl_arena.types.episode import Episode


def verdict(payoffs: Mapping[str, float], role: str) -> str | None:
    """`win` for the highest payoff, `draw` when all are equal, and otherwise `loss`. A seat alone has none."""
    if len(payoffs) < 2:
        return None
    if min(payoffs.values()) == max(payoffs.values()):
        return "draw"
    return "win" if payoffs[role] == max(payoffs.values()) else "loss"


def margin(payoffs: Mapping[str, float], role: str) -> float:
    """A seat's payoff, less the mean of the others'."""
    return payoffs[role] - fmean(payoff for other, payoff in payoffs.items() if other != role)


def result_of(lead: float) -> float:
    """1 for a win, 0.5 for a draw and 0 for a loss."""
    return 0.5 if abs(lead) < 1e-9 else float(lead > 0)


def payoff_figures(episodes: Sequence[Episode]) -> Iterator[tuple[str, float]]:
    """Names and values, to be averaged. The plain `payoff` and `win` are against opponents, if there were any."""
    has_opponents = any(episode.match for episode in episodes)
    for episode in episodes:
        if match := episode.match:
            opponent = match.opponent if match.snapshot is None else SNAPSHOTS
            for prefix in ("", f"against/{opponent}/", f"against/{opponent}/{match.role}/"):
                yield from _figures(prefix, episode.outcomes, match.role)
            continue
        for role, payoff in episode.outcomes.items():
            yield from _figures(f"seat/{role}/", episode.outcomes, role)
            if not has_opponents:
                yield "payoff", payoff


def _figures(prefix: str, payoffs: Mapping[str, float], role: str) -> Iterator[tuple[str, float]]:
    yield prefix + "payoff", payoffs[role]
    if own := verdict(payoffs, role):
        yield prefix + "win", own == "win"
        yield prefix + "draw", own == "draw"
