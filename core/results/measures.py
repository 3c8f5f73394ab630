"""How episodes are scored for a reader: by the share of right answers, or by the payoff where there is no answer."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from verl_arena.results.intervals import UNBOUNDED, Estimate, mean_of, paired_difference, pass_rate
from verl_arena.results.payoffs import our_payoffs
from verl_arena.types.episode import Episode

Keyed = Iterable[tuple[str, Any]]
"""Values, each with a key such as a metric's name or a problem's id. A key may repeat."""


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
    estimate: Callable[[Sequence[float], int], Estimate]
    """Estimates the mean from each problem's score and the number of samples."""
    estimate_difference: Callable[[Sequence[float]], Estimate]
    describe_difference: Callable[[Estimate], str]

    def compare(self, first: Mapping[str, float], second: Mapping[str, float]) -> Paired | None:
        """Pair two sides' scores by problem. Return None if they share no problem."""
        gaps = [first[problem] - second[problem] for problem in first if problem in second]
        if not gaps:
            return None
        better = sum(gap > 0 for gap in gaps)
        worse = sum(gap < 0 for gap in gaps)
        return Paired(self.estimate_difference(gaps), len(gaps), better, worse)


PASS_RATE = Measure(
    name="pass@1",
    form=".1%",
    estimate=pass_rate,
    estimate_difference=paired_difference,
    describe_difference=lambda gap: f"{100 * gap.mean:+.1f} points [{100 * gap.low:+.1f}, {100 * gap.high:+.1f}]",
)
PAYOFF = Measure(
    name="payoff",
    form="+.3f",
    estimate=lambda scores, samples: mean_of(scores, UNBOUNDED),
    estimate_difference=lambda gaps: mean_of(gaps, UNBOUNDED),
    describe_difference=lambda gap: f"{gap.mean:+.3f} in payoff {gap.interval('+.3f')}",
)


def measure_of(episodes: Iterable[Episode]) -> Measure:
    return PAYOFF if any(episode.outcomes for episode in episodes) else PASS_RATE


def score_of(episode: Episode) -> float | None:
    """Return whether the answer is right, or else the mean payoff of our seats. An episode may have neither."""
    if episode.grade.score is not None:
        return episode.grade.correct
    payoffs = our_payoffs(episode)
    return fmean(payoffs.values()) if payoffs else None


def numbers_by_key(values: Keyed) -> dict[str, list[float]]:
    """Group the finite numbers. Anything else, such as None or a reward function's text, is skipped."""
    numbers = defaultdict(list)
    for key, value in values:
        if isinstance(value, int | float) and math.isfinite(value):
            numbers[key].append(value)
    return numbers


def means_by_key(values: Keyed) -> dict[str, float]:
    return {key: fmean(numbers) for key, numbers in numbers_by_key(values).items()}
