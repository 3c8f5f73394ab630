"""Arms compared over seeds."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.results.intervals import Estimate, Range, detectable_gap, limits_of, mean_of
from verl_arena.results.metrics import means, tokens_spent
from verl_arena.utils.validation import suggest

Rows = Sequence[Mapping[str, Any]]

_UNEQUAL_TOKENS = 1.1
"""Arms that spent more than this times another's tokens are remarked on."""


@dataclass(frozen=True)
class Arm:
    name: str
    rows: Mapping[int, Rows]
    """Each seed's `metrics.jsonl`."""
    budget: int | None = None

    def scores(self, metric: str) -> dict[int, float]:
        """Return each seed's last value."""
        return {seed: _measured(rows, metric)[-1][metric] for seed, rows in self.rows.items()}

    def starts(self, metric: str) -> dict[int, float]:
        """Return the values before training, for the seeds that measured them."""
        firsts = {seed: _measured(rows, metric)[0] for seed, rows in self.rows.items()}
        return {seed: row[metric] for seed, row in firsts.items() if row["step"] == 0}

    @property
    def seats(self) -> dict[str, float]:
        """Each seat's payoffs and wins in the last validation, averaged over the seeds."""
        lasts = means(row for rows in self.rows.values() for row in _measured(rows, "val/payoff")[-1:])
        return {key: value for key, value in lasts.items() if key.startswith(("val/seat/", "val/against/"))}

    @property
    def tokens(self) -> float:
        """The mean tokens that one of its runs sampled."""
        return fmean(tokens_spent(rows) for rows in self.rows.values())


@dataclass(frozen=True)
class Difference:
    """The first minus the second, paired by seed."""

    first: str
    second: str
    seeds: list[int]
    estimate: Estimate
    detectable: float | None
    """None when there are too few seeds, or they agree exactly, so that the noise is unknown."""

    @property
    def verdict(self) -> str:
        if len(self.seeds) < 2:
            return "one seed"
        if self.detectable is None:
            return "the same in every seed"
        if self.estimate.within_noise:
            return "within noise"
        return "higher" if self.estimate.mean > 0 else "lower"

    @property
    def clause(self) -> str:
        """The verdict with its amount, as a part of a sentence."""
        if len(self.seeds) < 2:
            return f"{self.first} minus {self.second} is {self.estimate.mean:+.3f} on one seed, which settles nothing"
        if self.detectable is None:
            return f"{self.first} minus {self.second} is {self.estimate.mean:+.3f} in all {len(self.seeds)} seeds"
        relation = "shows no clear difference from" if self.estimate.within_noise else f"is {self.verdict} than"
        return f"{self.first} {relation} {self.second} ({self.estimate.describe('+.3f')}, {len(self.seeds)} seeds)"

    def to_json(self) -> dict[str, Any]:
        about = {"first": self.first, "second": self.second, "seeds": self.seeds}
        return about | self.estimate.to_json() | {"detectable": self.detectable, "verdict": self.verdict}


class Comparison:
    def __init__(self, arms: Sequence[Arm], metric: str, claim: str = "", notes: Sequence[str] = ()) -> None:
        if not arms:
            raise ArenaError(" ".join(["There is no finished run to compare.", *notes]))
        _require_metric(arms, metric)
        self.arms = arms
        self.metric = metric
        self.claim = claim
        self.limits = _limits(arms, metric)
        self.notes = [*notes, *_cautions(arms, metric)]

    def mean(self, arm: Arm) -> Estimate:
        return mean_of(list(arm.scores(self.metric).values()), self.limits)

    def differences(self) -> list[Difference]:
        """Compare each arm with each one before it."""
        scores = {arm.name: arm.scores(self.metric) for arm in self.arms}
        pairs = itertools.combinations(scores, 2)
        return list(filter(None, (self._paired(b, a, scores[b], scores[a]) for a, b in pairs)))

    def gains(self) -> list[Difference]:
        """Compare each arm with its own start."""
        metric = self.metric
        found = (self._paired(arm.name, "its start", arm.scores(metric), arm.starts(metric)) for arm in self.arms)
        return list(filter(None, found))

    def verdict(self) -> str:
        """Say in one sentence how the arms compare with the first, or how a single arm compares with its start."""
        baseline = self.arms[0].name
        differences = [difference for difference in self.differences() if difference.second == baseline]
        differences = differences if len(self.arms) > 1 else self.gains()
        if not differences:
            reason = "no value from before training" if len(self.arms) == 1 else "no seed in common with another arm"
            return f"Nothing can be compared in {self.metric}: {baseline} has {reason}."
        unclear = [difference for difference in differences if difference.verdict == "within noise"]
        if len(unclear) < 2:
            clauses = [difference.clause for difference in differences]
        else:
            *others, last = (difference.first for difference in unclear)
            clauses = [difference.clause for difference in differences if difference not in unclear]
            clauses.append(f"{', '.join(others)} and {last} show no clear difference from {baseline}")
        return f"In {self.metric}, {'; '.join(clauses)}."

    def curve(self, arm: Arm, metric: str) -> list[dict[str, float]]:
        """Return a point for each step that all seeds measured, and for their ends, which a budget may set apart."""
        by_step = defaultdict(list)
        for rows in arm.rows.values():
            spent = itertools.accumulate(tokens_spent([row]) for row in rows)
            points = [(row["step"], total, row.get(metric)) for row, total in zip(rows, spent, strict=True)]
            measured = [point for point in points if point[2] is not None]
            for point in measured:
                by_step[math.inf if point is measured[-1] else point[0]].append(point)

        limits = _limits(self.arms, metric)
        curve = []
        for _, together in sorted(by_step.items()):
            if len(together) == len(arm.rows):
                steps, tokens, values = zip(*together, strict=True)
                curve.append({"step": fmean(steps), "tokens": fmean(tokens), **asdict(mean_of(values, limits))})
        return curve

    def to_json(self) -> dict[str, Any]:
        arms, metric = self.arms, self.metric
        return {
            "claim": self.claim,
            "metric": metric,
            "arms": {arm.name: list(arm.scores(metric).values()) for arm in arms},
            "seeds": {arm.name: list(arm.rows) for arm in arms},
            "tokens": {arm.name: [tokens_spent(rows) for rows in arm.rows.values()] for arm in arms},
            "means": {arm.name: self.mean(arm).to_json() for arm in arms},
            "differences": [difference.to_json() for difference in self.differences()],
            "gains": [gain.to_json() for gain in self.gains()],
            **({"seats": {arm.name: arm.seats for arm in arms}} if any(arm.seats for arm in arms) else {}),
            "verdict": self.verdict(),
            "notes": self.notes,
        }

    def _paired(self, first: str, second: str, ours: dict[int, float], theirs: dict[int, float]) -> Difference | None:
        seeds = [seed for seed in ours if seed in theirs]
        if not seeds:
            return None
        # Without rounding, gaps that are equal could differ in their last bits and pass for a spread.
        gaps = [round(ours[seed] - theirs[seed], 12) for seed in seeds]
        width = self.limits[1] - self.limits[0]
        detectable = detectable_gap(gaps) if len(set(gaps)) > 1 else None
        return Difference(first, second, seeds, mean_of(gaps, (-width, width)), detectable)


def _measured(rows: Rows, metric: str) -> Rows:
    return [row for row in rows if row.get(metric) is not None]


def _limits(arms: Sequence[Arm], metric: str) -> Range:
    values = [row[metric] for arm in arms for rows in arm.rows.values() for row in _measured(rows, metric)]
    return limits_of(metric, values)


def _require_metric(arms: Sequence[Arm], metric: str) -> None:
    for arm in arms:
        for seed, rows in arm.rows.items():
            if not _measured(rows, metric):
                logged = {key for row in rows for key in row}
                raise ArenaError(f"Seed {seed} of {arm.name} never logged {metric}.{suggest(metric, logged)}")


def _cautions(arms: Sequence[Arm], metric: str) -> list[str]:
    cautions = []
    for arm in arms:
        if any(_measured(rows, metric)[-1] is not rows[-1] for rows in arm.rows.values()):
            cautions.append(f"{arm.name} did not log {metric} at its last step, so an earlier value stands in.")
        if arm.budget and any(tokens_spent(rows) < arm.budget for rows in arm.rows.values()):
            cautions.append(f"{arm.name} ran out of steps before tokens. Raise trainer.total_training_steps.")
    for first, second in itertools.combinations(arms, 2):
        if not first.rows.keys() & second.rows.keys():
            cautions.append(f"{first.name} and {second.name} share no seed, so they cannot be paired.")
    least = min(arms, key=lambda arm: arm.tokens)
    most = max(arms, key=lambda arm: arm.tokens)
    if least.tokens and most.tokens > _UNEQUAL_TOKENS * least.tokens:
        cautions.append(f"{most.name} spent {most.tokens / least.tokens:.1f} times the tokens of {least.name}.")
    if len(arms) > 2:
        cautions.append("Intervals are not corrected for multiple comparisons: one in twenty excludes 0 by chance.")
    return cautions
