"""How a team's outcome is measured: by its accuracy, by its reward function's score, or by a game's payoff."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass
from statistics import fmean
from typing import Any

from verl_arena.results.intervals import UNBOUNDED, Estimate, Scores, mean_of, paired_difference
from verl_arena.results.payoffs import against_opponents, our_payoffs
from verl_arena.types.episode import Episode

Keyed = Iterable[tuple[str, Any]]
"""Values, each with a key such as a metric's name or a problem's id. A key may repeat."""
ByProblem = dict[str, Scores]
"""The values behind some means, by metric and problem."""
_SIGN_TEST_PROBLEMS = 6
"""The fewest that can all agree in sign with a chance below 5%."""


@dataclass(frozen=True)
class Paired:
    """One side's scores minus another's, on the problems that both have."""

    difference: Estimate
    problems: int
    better: int
    worse: int

    @property
    def is_clear(self) -> bool:
        """Whether the difference is beyond noise. If it is the same on every problem, a sign test decides."""
        has_spread = self.difference.low < self.difference.high
        return self.problems >= (2 if has_spread else _SIGN_TEST_PROBLEMS) and not self.difference.within_noise


@dataclass(frozen=True)
class Measure:
    """A kind of outcome, with its intervals and its formats."""

    key: str
    """How its metrics end, as in `val/acc`."""
    name: str
    """What `eval` calls it."""
    form: str
    """The format of a value."""
    estimate_difference: Callable[[Sequence[float]], Estimate] = lambda gaps: mean_of(gaps, UNBOUNDED)
    describe_difference: Callable[[Estimate], str] = lambda gap: gap.describe("+.3f")

    def compare(self, first: Scores, second: Scores) -> Paired | None:
        """Pair two sides' scores by problem. Return None if they share no problem."""
        # Without rounding, gaps that are equal could differ in their last bits and pass for a spread.
        gaps = [round(fmean(first[problem]) - fmean(second[problem]), 12) for problem in first if problem in second]
        if not gaps:
            return None
        better = sum(gap > 0 for gap in gaps)
        worse = sum(gap < 0 for gap in gaps)
        return Paired(self.estimate_difference(gaps), len(gaps), better, worse)


ACCURACY = Measure(
    key="acc",
    name="pass@1",
    form=".1%",
    estimate_difference=paired_difference,
    describe_difference=lambda gap: f"{100 * gap.mean:+.1f} points [{100 * gap.low:+.1f}, {100 * gap.high:+.1f}]",
)
SCORE = Measure(key="score", name="score", form=".3f")
PAYOFF = Measure(key="payoff", name="payoff", form="+.3f")


@dataclass(frozen=True)
class RewardKind:
    """What some episodes show of their reward, which decides how they are measured."""

    is_payoff: bool = False
    is_graded: bool = False
    """Some score is more than a verdict, as with partial credit."""
    lacks_verdicts: bool = False
    """Some answer is neither correct nor wrong, as under a reward model."""
    states_correct: bool = False
    """The reward function has itself said, with `acc`, that some answer is correct."""

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "RewardKind":
        grades = [episode.grade for episode in episodes if episode.grade.score is not None]
        return cls(
            is_payoff=any(episode.outcomes for episode in episodes),
            is_graded=any(grade.score != grade.correct for grade in grades),
            lacks_verdicts=any(grade.correct is None for grade in grades),
            states_correct=any(grade.correct and "acc" in grade.details for grade in grades),
        )

    @property
    def measures(self) -> list[Measure]:
        """The measures to show, the main one first. A bonus that raises only the score must not lead."""
        if self.is_payoff:
            return [PAYOFF]
        if self.lacks_verdicts:
            return [SCORE]
        if not self.is_graded:
            return [ACCURACY]
        return [ACCURACY, SCORE] if self.states_correct else [SCORE, ACCURACY]


def common_measures(kinds: Iterable[RewardKind]) -> list[Measure]:
    """Return the measures for comparing several batches, each of which may show only a part of its reward's kind."""
    return RewardKind(*map(any, zip(*map(astuple, kinds), strict=True))).measures


def outcomes_of(episodes: Sequence[Episode]) -> ByProblem:
    """Return the values of each measure by its key. Payoffs are of our own seats, against opponents if any were met."""

    def of_answer(episode: Episode) -> Keyed:
        # A branch repeats the turns of a chosen episode, and would flatter the team.
        if episode.grade.score is not None and episode.trunk is None:
            yield SCORE.key, episode.grade.score
            yield ACCURACY.key, episode.grade.correct

    def of_game(episode: Episode) -> Keyed:
        return ((PAYOFF.key, payoff) for payoff in our_payoffs(episode).values())

    return by_problem(episodes, of_answer) | by_problem(against_opponents(episodes), of_game)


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
