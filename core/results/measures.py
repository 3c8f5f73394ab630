"""How episodes are scored for a reader: by the share of right answers, by a reward model, or by a game's payoff."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from verl_arena.results.intervals import UNBOUNDED, Estimate, mean_of, paired_difference
from verl_arena.results.payoffs import our_payoffs
from verl_arena.types.episode import Episode

Keyed = Iterable[tuple[str, Any]]
"""Values, each with a key such as a metric's name or a problem's id. A key may repeat."""
Scores = dict[str, list[float]]
"""Each sample's value, by problem."""
ByProblem = dict[str, Scores]
"""The values behind some means, by metric and problem."""


@dataclass(frozen=True)
class Paired:
    """One side's scores minus another's, on the problems that both have."""

    difference: Estimate
    problems: int
    better: int
    worse: int


@dataclass(frozen=True)
class Measure:
    """A kind of score, with its intervals and its formats."""

    name: str
    form: str
    """The format of a score."""
    estimate_difference: Callable[[Sequence[float]], Estimate]
    describe_difference: Callable[[Estimate], str]

    def compare(self, first: Scores, second: Scores) -> Paired | None:
        """Pair two sides' scores by problem. Return None if they share no problem."""
        gaps = [fmean(first[problem]) - fmean(second[problem]) for problem in first if problem in second]
        if not gaps:
            return None
        better = sum(gap > 0 for gap in gaps)
        worse = sum(gap < 0 for gap in gaps)
        return Paired(self.estimate_difference(gaps), len(gaps), better, worse)


PASS_RATE = Measure(
    name="pass@1",
    form=".1%",
    estimate_difference=paired_difference,
    describe_difference=lambda gap: f"{100 * gap.mean:+.1f} points [{100 * gap.low:+.1f}, {100 * gap.high:+.1f}]",
)
PAYOFF = Measure(
    name="payoff",
    form="+.3f",
    estimate_difference=lambda gaps: mean_of(gaps, UNBOUNDED),
    describe_difference=lambda gap: f"{gap.mean:+.3f} in payoff {gap.interval('+.3f')}",
)
REWARD = Measure(
    name="reward",
    form="+.3f",
    estimate_difference=lambda gaps: mean_of(gaps, UNBOUNDED),
    describe_difference=lambda gap: f"{gap.mean:+.3f} in reward {gap.interval('+.3f')}",
)


def measure_of(episodes: Sequence[Episode]) -> Measure:
    """Where a reward model has graded any answer, all are measured by their scores."""
    if any(episode.outcomes for episode in episodes):
        return PAYOFF
    return REWARD if any(episode.grade.correct is None for episode in episodes) else PASS_RATE


def score_of(episode: Episode, measure: Measure) -> float | None:
    """Return what the measure takes of the answer, or else the mean payoff of our seats. There may be neither."""
    if episode.grade.score is not None:
        return episode.grade.score if measure is REWARD else episode.grade.correct
    payoffs = our_payoffs(episode)
    return fmean(payoffs.values()) if payoffs else None


def numbers_by_key(values: Keyed) -> dict[str, list[float]]:
    """Group the finite numbers. Anything else, such as None or a reward function's text, is skipped."""
    numbers = defaultdict(list)
    for key, value in values:
        if isinstance(value, (int, float)) and math.isfinite(value):
            numbers[key].append(value)
    return dict(numbers)


def by_problem(episodes: Iterable[Episode], metrics_of: Callable[[Episode], Keyed]) -> ByProblem:
    """Group the episodes' metrics by name and by problem, which is the unit of an interval."""
    by_name = defaultdict(list)
    for episode in episodes:
        for name, value in metrics_of(episode):
            by_name[name].append((episode.problem.id, value))
    return {name: scores for name, values in by_name.items() if (scores := numbers_by_key(values))}


def means_by_key(values: Keyed) -> dict[str, float]:
    return {key: fmean(numbers) for key, numbers in numbers_by_key(values).items()}
