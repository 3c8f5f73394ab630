"""95% intervals. The unit is a problem or a seed, because the samples within one are not independent."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import NormalDist, fmean, stdev, variance

POWER = 0.8

_Z = NormalDist().inv_cdf(0.975)

Range = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)
_AMOUNTS = {"payoff", "reward", "credit"}
"""A metric with one of these in its name can be of any size and sign, whatever its values happened to be."""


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

    def to_json(self) -> dict[str, float | None]:
        """Return the fields. The ends of an interval of no width are None."""
        return asdict(self) if self.low < self.high else {"mean": self.mean, "low": None, "high": None}


def pass_rate(per_problem: Sequence[float], samples: int) -> Estimate:
    """Return Wilson's interval for the mean of each problem's share of right answers.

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
    """Return Student's interval, cut to the metric's limits. Equal values give one of no width."""
    mean = fmean(values)
    if len(set(values)) < 2:
        return Estimate(mean, mean, mean)
    from scipy.special import stdtrit

    # A report needs thousands of these, and scipy.stats takes far longer for each.
    half = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return Estimate(mean, max(limits[0], mean - half), min(limits[1], mean + half))


def limits_of(metric: str, values: Collection[float]) -> Range:
    """Return the narrowest limits that fit a metric: those of a share, a signed share, a count, or none."""
    if _AMOUNTS.isdisjoint(metric.split("/")):
        for low, high in ((0.0, 1.0), (-1.0, 1.0), (0.0, math.inf)):
            if all(low <= value <= high for value in values):
                return low, high
    return UNBOUNDED


def estimate_of(metric: str, by_problem: Mapping[str, Sequence[float]]) -> Estimate:
    """Estimate a metric's mean over problems: by Wilson's interval if it is a rate, and else by Student's."""
    means = list(map(fmean, by_problem.values()))
    seen = set().union(*by_problem.values())
    limits = limits_of(metric, seen)
    if limits != UNBOUNDED and seen <= {0, 1}:
        return pass_rate(means, max(map(len, by_problem.values())))
    return mean_of(means, limits)


def paired_difference(differences: Sequence[float]) -> Estimate:
    """Estimate the mean of per-problem differences in [-1, 1].

    Half a problem won and half a problem lost are added to the spread, so a few ties do not pass for certainty.
    """
    mean = fmean(differences)
    half = _Z * math.sqrt(sum((difference - mean) ** 2 for difference in differences) + 1) / len(differences)
    return Estimate(mean, max(-1.0, mean - half), min(1.0, mean + half))


def detectable_gap(differences: Sequence[float]) -> float:
    """Return the smallest true gap that a paired t-test on such differences finds four times in five."""
    from scipy import optimize, stats

    freedom = len(differences) - 1
    threshold = stats.t.ppf(0.975, freedom)
    effect = optimize.brentq(lambda shift: stats.nct.sf(threshold, freedom, shift) - POWER, 0, 2 * threshold)
    return float(effect) * stdev(differences) / math.sqrt(len(differences))
