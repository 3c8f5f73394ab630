"""95% intervals. The unit is a problem or a seed, because the samples within one are not independent."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import NormalDist, fmean, stdev

POWER = 0.8

_Z = NormalDist().inv_cdf(0.975)

Range = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)
_AMOUNTS = {"payoff", "reward", "credit"}
"""A metric with one of these in its name can be of any size and sign, whatever its values happened to be."""
_OF_THE_TEAM = re.compile(r"((train|val)/((source|file|seating|seat|against)/.+/)?)?(acc|score|payoff)", re.DOTALL)
"""The metrics in which each problem counts once, as in pass@1. In any other, each value counts once."""

Scores = Mapping[str, Sequence[float]]
"""A metric's values, by problem."""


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

    def describe(self, form: str) -> str:
        """Format the mean and its interval."""
        return f"{self.mean:{form}} {self.interval(form)}"

    def to_json(self) -> dict[str, float | None]:
        """Return the fields. The ends of an interval of no width are None."""
        return asdict(self) if self.low < self.high else {"mean": self.mean, "low": None, "high": None}


def estimate_of(metric: str, scores: Scores) -> Estimate:
    """Estimate a metric's mean over episodes. Whatever shows such a mean with an interval takes both from here.

    The interval is Wilson's for a rate, and else Student's. Both use the variance between problems.
    """
    mean = value_of(metric, scores)
    variance = _variance_of_mean(list(map(fmean, scores.values())), _weights(metric, scores), mean)
    seen = set().union(*scores.values())
    if metric.rpartition("/")[2] == "payoff":
        # A game states no range, and no mean can pass the highest stake.
        stake = max(map(abs, seen))
        return _student(mean, variance, len(scores), (-stake, stake))
    limits = limits_of(metric, seen)
    if limits != UNBOUNDED and seen <= {0, 1}:
        # The effective count lies between the numbers of problems and of values, by how alike a problem's values are.
        effective = mean * (1 - mean) / variance if variance else 0
        return _wilson(mean, min(max(effective, len(scores)), sum(map(len, scores.values()))))
    return _student(mean, variance, len(scores), limits)


def value_of(metric: str, scores: Scores) -> float:
    """Return the mean that `estimate_of` gives. This is what a run logs."""
    if _OF_THE_TEAM.fullmatch(metric) and len(set(map(len, scores.values()))) > 1:
        return fmean(map(fmean, scores.values()))
    return fmean([value for values in scores.values() for value in values])


def mean_of_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Average independent estimates with equal weights. Each side's distances to the means add in squares."""
    mean = fmean(estimate.mean for estimate in estimates)
    below = math.hypot(*(estimate.mean - estimate.low for estimate in estimates))
    above = math.hypot(*(estimate.high - estimate.mean for estimate in estimates))
    return Estimate(mean, mean - below / len(estimates), mean + above / len(estimates))


def mean_of(values: Sequence[float], limits: Range) -> Estimate:
    """Return Student's interval, cut to the metric's limits. Equal values give one of no width."""
    mean = fmean(values)
    return _student(mean, _variance_of_mean(values, [1] * len(values), mean), len(values), limits)


def limits_of(metric: str, values: Collection[float]) -> Range:
    """Return the narrowest limits that fit a metric: those of a share, a signed share, a count, or none."""
    if _AMOUNTS.isdisjoint(metric.split("/")):
        for low, high in ((0.0, 1.0), (-1.0, 1.0), (0.0, math.inf)):
            if all(low <= value <= high for value in values):
                return low, high
    return UNBOUNDED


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


def _weights(metric: str, scores: Scores) -> list[int]:
    return [1] * len(scores) if _OF_THE_TEAM.fullmatch(metric) else list(map(len, scores.values()))


def _variance_of_mean(values: Sequence[float], weights: Sequence[int], mean: float) -> float:
    """Return the variance of a weighted mean of independent values. With equal weights it is s² / n."""
    if len(set(values)) < 2:
        return 0.0
    squares = sum((weight * (value - mean)) ** 2 for value, weight in zip(values, weights, strict=True))
    return len(values) / (len(values) - 1) * squares / sum(weights) ** 2


def _wilson(p: float, n: float) -> Estimate:
    centre = (p + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half = _Z * math.sqrt(p * (1 - p) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
    return Estimate(p, centre - half if p > 0 else 0.0, centre + half if p < 1 else 1.0)


def _student(mean: float, variance: float, count: int, limits: Range) -> Estimate:
    if not variance:
        return Estimate(mean, mean, mean)
    from scipy.special import stdtrit

    # A report needs thousands of these, and scipy.stats takes far longer for each.
    half = float(stdtrit(count - 1, 0.975)) * math.sqrt(variance)
    return Estimate(mean, max(limits[0], mean - half), min(limits[1], mean + half))
