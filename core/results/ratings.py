"""Bradley-Terry ratings from cross-play."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import NormalDist, fmean
from typing import Any

from verl_arena.results.console import printable, table
from verl_arena.results.intervals import Estimate
from verl_arena.results.payoffs import result_of

ELO = 400 / math.log(10)
"""Points for each unit of log-odds."""
_PRIOR_PRECISION = 0.05
"""A spread of about 780 points. Without a prior, a player who never lost would have no finite rating."""

Margins = Mapping[tuple[str, str], Sequence[float]]
"""For each pair of players and each deal: the first's mean payoff over all seats, less the second's."""


@dataclass(frozen=True)
class Ratings:
    players: Sequence[str]
    """The first is the anchor, at 0."""
    margins: Margins
    elo: dict[str, Estimate]
    failures: Sequence[Any]
    """The episodes that failed, as JSON."""

    @classmethod
    def fit(cls, players: Sequence[str], margins: Margins, failures: Sequence[Any] = ()) -> "Ratings":
        import choix

        wins = []
        for pair, leads in margins.items():
            order = tuple(map(players.index, pair))
            # A draw is half a win for each.
            halves = itertools.cycle((order, order[::-1]))
            wins += [{1.0: order, 0.0: order[::-1]}.get(result_of(lead)) or next(halves) for lead in leads]
        mean, covariance = choix.ep_pairwise(len(players), wins, _PRIOR_PRECISION)
        elo = {}
        for place, player in enumerate(players):
            centre = ELO * float(mean[place] - mean[0])
            variance = covariance[place, place] + covariance[0, 0] - 2 * covariance[0, place]
            half = ELO * NormalDist().inv_cdf(0.975) * math.sqrt(max(0.0, variance))
            elo[player] = Estimate(centre, centre - half, centre + half)
        return cls(players, margins, elo, failures)

    def leads(self, player: str, other: str) -> list[float]:
        if (player, other) in self.margins:
            return list(self.margins[player, other])
        return [-lead for lead in self.margins.get((other, player), ())]

    def to_json(self) -> dict[str, Any]:
        """Each matrix has a row for each player, against each column's."""
        cells = [[self.leads(player, other) for other in self.players] for player in self.players]
        return {
            "players": list(self.players),
            "failures": self.failures,
            "ratings": {player: asdict(estimate) for player, estimate in self.elo.items()},
            "won": [[fmean(map(result_of, leads)) if leads else None for leads in row] for row in cells],
            "margin": [[fmean(leads) if leads else None for leads in row] for row in cells],
        }

    def text(self) -> str:
        data, names = self.to_json(), list(map(printable, self.players))
        rows = [["", "rating", "95% interval", *(f"vs {name}" for name in names)]]
        for name, own, won, margin in zip(names, self.elo.values(), data["won"], data["margin"], strict=True):
            interval = own.interval("+.0f") if name != names[0] else "anchor"
            cells = [
                "-" if share is None else f"{share:.0%} {lead:+.2f}" for share, lead in zip(won, margin, strict=True)
            ]
            rows.append([name, f"{own.mean:+.0f}", interval, *cells])
        return table(rows)
