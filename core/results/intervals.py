"""95% intervals. The unit is a problem or a seed, because the samples within one are not independent."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, stdev, variance

POWER = 0.8

_Z = NormalDist().inv_cdf(0.975)

Range = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float

    @property
    def within_noise(self) -> bool:
        """Whether the interval of a difference includes 0."""
        return self.low <= 0 <= self.high

    def interval(self, form: str) -> str:
        """Format the interval. Equal values give one of no width, which must not pass for certainty."""
        return f"[{self.low:{form}}, {self.high:{form}}]" if self.low < self.high else "[no spread]"


def pass_rate(per_problem: Sequence[float], samples: int) -> Estimate:
    """Wilson's interval for the mean of each problem's share of right answers.

    Its count lies between the number of problems and the number of answers, by how alike a problem's answers are.
    """
    problems = len(per_problem)
    p = fmean(per_problem)
    spread = variance(per_problem) if problems > 1 else 0.0
    n = problems * min(max(p * (1 - p) / spread, 1), samples) if spread else problems
    centre = (p + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half = _Z * math.sqrt(p * (1 - p) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
    return Estimate(p, max(0.0, centre - half), min(1.0, centre + half))


def mean_of(values: Sequence[float], limits: Range) -> Estimate:
    """Student's interval, cut to the figure's limits. Of one value, it is that value."""
    mean = fmean(values)
    if len(values) < 2:
        return Estimate(mean, mean, mean)
    from scipy import stats

    half = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
    return Estimate(mean, max(limits[0], mean - half), min(limits[1], mean + half))


def limits_of(values: Iterable[float]) -> Range:
    """A figure's limits as far as its values show them: it is a share, a signed share, an amount, or unbounded."""
    seen = list(values)
    for low, high in ((0.0, 1.0), (-1.0, 1.0), (0.0, math.inf)):
        if all(low <= value <= high for value in seen):
            return low, high
    return UNBOUNDED


def paired_difference(differences: Sequence[float]) -> Estimate:
    """The mean of per-problem differences in [-1, 1].

    Half a problem won and half a problem lost are added to the spread, so a few ties do not pass for certainty.
    """
    mean = fmean(differences)
    half = _Z * math.sqrt(sum((difference - mean) ** 2 for difference in differences) + 1) / len(differences)
    return Estimate(mean, max(-1.0, mean - half), min(1.0, mean + half))


def detectable_gap(differences: Sequence[float]) -> float:
    """The smallest true gap that a paired t-test on so many differences of this spread finds four times in five."""
    from scipy import optimize, stats

    freedom = len(differences) - 1
    threshold = stats.t.ppf(0.975, freedom)
    effect = optimize.brentq(lambda shift: stats.nct.sf(threshold, freedom, shift) - POWER, 0, 2 * threshold)
    return float(effect) * stdev(differences) / math.sqrt(len(differences))
