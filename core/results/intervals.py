"""95% intervals. The unit is the problem, because one problem's samples are not independent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, variance

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float


def pass_rate(per_problem: Sequence[float], samples: int) -> Estimate:
    """Wilson's interval for the mean of each problem's share of right answers.

    Its count lies between the number of problems and the number of answers, by how alike a problem's answers are.
    """
    problems = len(per_problem)
    p = fmean(per_problem)
    spread = variance(per_problem) if problems > 1 else 0.0
    n = problems * min(max(p * (1 - p) / spread, 1), samples) if spread else problems
    centre, half = p + _Z**2 / (2 * n), _Z * math.sqrt(p * (1 - p) / n + _Z**2 / (4 * n**2))
    return Estimate(p, max(0.0, (centre - half) / (1 + _Z**2 / n)), min(1.0, (centre + half) / (1 + _Z**2 / n)))


def mean_by_problem(per_problem: Sequence[float]) -> Estimate:
    """The normal interval, for a figure that is no pass rate."""
    mean = fmean(per_problem)
    count = len(per_problem)
    half = _Z * math.sqrt(variance(per_problem) / count) if count > 1 else 0.0
    return Estimate(mean, mean - half, mean + half)


def paired_difference(differences: Sequence[float]) -> Estimate:
    """The mean of per-problem differences in [-1, 1].

    Half a problem won and half a problem lost are added to the spread, so a few ties do not pass for certainty.
    """
    n = len(differences)
    mean = fmean(differences)
    half = _Z * math.sqrt(sum((difference - mean) ** 2 for difference in differences) + 1) / n
    return Estimate(mean, max(-1.0, mean - half), min(1.0, mean + half))
