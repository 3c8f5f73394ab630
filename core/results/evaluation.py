"""Scoring played episodes: pass@1 with intervals, token costs, and paired comparisons."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.results.intervals import Estimate, limits_of, mean_of, paired_difference, pass_rate
from verl_arena.types.episode import Episode
from verl_arena.types.turn import Turn

Played = tuple[Mapping[str, str], Sequence[Episode]]
"""A seating, and the episodes that were played in it."""
SoloAnswers = Callable[[Episode], Mapping[str, Turn]]
"""An episode's graded turns that answered the problem without help, by name."""


@dataclass(frozen=True)
class Result:
    """One way of answering, over all problems."""

    name: str
    per_problem: dict[str, float]
    """The share of right answers, by problem id."""
    samples: int
    tokens: dict[str, float]
    """Mean tokens an episode, by role."""
    truncated: float
    """The share of answers that ran into their token limit."""
    unscored: int
    figures: dict[str, Estimate] = field(default_factory=dict)
    """The recipe's own, on the overall result."""

    def to_json(self) -> dict[str, Any]:
        estimate = pass_rate(list(self.per_problem.values()), self.samples)
        return {**asdict(self), "pass@1": asdict(estimate), "total_tokens": sum(self.tokens.values())}


@dataclass(frozen=True)
class _Answer:
    problem_id: str
    turn: Turn
    cost: Sequence[Turn]
    """The turns that it took."""


def results_of(by_seating: Sequence[Played], solo_answers: SoloAnswers) -> list[Result]:
    """Whoever also answered alone, then each seating, and last the overall result."""
    if any(episode.outcomes for _, episodes in by_seating for episode in episodes):
        raise ArenaError("The workflow returns an Outcome. To have it scored as a game, declare it `-> Outcome`.")
    alone: dict[str, Result] = {}
    teams = []
    for seating, episodes in by_seating:
        alone |= _solo_results(episodes, solo_answers)
        teams.append(team_result(_describe(seating), episodes))

    everything = [episode for _, episodes in by_seating for episode in episodes]
    if len(teams) > 1:
        teams.append(team_result("mean of seatings", everything))
    teams[-1] = replace(teams[-1], figures=_figures(everything))
    return [*alone.values(), *teams]


def team_result(name: str, episodes: Sequence[Episode]) -> Result:
    return _result(name, [_Answer(episode.problem.id, episode.final, episode.turns) for episode in episodes])


def compare(first: Result, second: Result) -> dict[str, Any]:
    """How much better the first is, on the problems that both have scores for."""
    shared = [problem for problem in first.per_problem if problem in second.per_problem]
    differences = [first.per_problem[problem] - second.per_problem[problem] for problem in shared]
    return {
        "difference": asdict(paired_difference(differences)),
        "problems": len(shared),
        "better": sum(difference > 0 for difference in differences),
        "worse": sum(difference < 0 for difference in differences),
    }


def _describe(seating: Mapping[str, str]) -> str:
    seats = [role if role == policy else f"{role} {policy}" for role, policy in seating.items()]
    return ", ".join(seats)


def _solo_results(episodes: Sequence[Episode], solo_answers: SoloAnswers) -> dict[str, Result]:
    """Only for those who answered alone in every episode, so that all results are over the same problems."""
    by_name = defaultdict(list)
    for episode in episodes:
        for name, turn in solo_answers(episode).items():
            by_name[name].append(_Answer(episode.problem.id, turn, cost=[turn]))
    complete = {name: answers for name, answers in by_name.items() if len(answers) == len(episodes)}
    return {name: _result(f"{name} alone", answers) for name, answers in complete.items()}


def _result(name: str, answers: Sequence[_Answer]) -> Result:
    verdicts: dict[str, list[bool]] = defaultdict(list)
    tokens: dict[str, int] = defaultdict(int)
    for answer in answers:
        grade = answer.turn.grade
        if grade and grade.score is not None:
            verdicts[answer.problem_id].append(grade.correct)
        for turn in answer.cost:
            tokens[turn.role] += turn.tokens
    if not verdicts:
        raise ArenaError(f"The reward function scored none of the answers of {name}.")

    scored = [len(own) for own in verdicts.values()]
    return Result(
        name=name,
        per_problem={problem: fmean(own) for problem, own in verdicts.items()},
        samples=max(scored),
        tokens={role: total / len(answers) for role, total in tokens.items()},
        truncated=fmean(answer.turn.truncated for answer in answers),
        unscored=len(answers) - sum(scored),
    )


def _figures(episodes: Sequence[Episode]) -> dict[str, Estimate]:
    names = {name for episode in episodes for name in episode.stats}
    return {name: _figure(name, episodes) for name in sorted(names)}


def _figure(name: str, episodes: Sequence[Episode]) -> Estimate:
    by_problem = defaultdict(list)
    for episode in episodes:
        if name in episode.stats:
            by_problem[episode.problem.id].append(episode.stats[name])
    limits = limits_of(value for values in by_problem.values() for value in values)
    return mean_of([fmean(values) for values in by_problem.values()], limits)
