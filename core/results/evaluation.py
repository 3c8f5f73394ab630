"""The rows of an evaluation: scores by problem, with their intervals and their costs in tokens."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.results.intervals import Estimate, estimate_of
from verl_arena.results.measures import Measure, Scores, by_problem, measure_of, numbers_by_key, score_of
from verl_arena.results.metrics import finished, means
from verl_arena.results.payoffs import against_opponents, is_ours, our_payoffs, wins
from verl_arena.settings.game import SELF
from verl_arena.types.episode import Episode
from verl_arena.types.turn import Grade, Turn

Played = tuple[Mapping[str, str], Sequence[Episode]]
"""A seating, and the episodes that were rolled out in it."""
SoloAnswers = Callable[[Episode], Mapping[str, Turn]]
"""Gives an episode's graded turns that answered the problem without help, by name."""


@dataclass(frozen=True)
class Result:
    """The scores of a seating, a seat or a policy alone, over all problems."""

    name: str
    measure: Measure
    scores: Scores
    tokens: dict[str, float]
    """The mean tokens of an episode, by role."""
    truncated: float
    """The share of final turns that ran into their token limit."""
    illegal: float
    """The share of episodes that ended in an illegal move."""
    overlong: float
    """The share of episodes that were ended for their length."""
    unscored: int
    failed: int
    figures: dict[str, Estimate] = field(default_factory=dict)
    """The recipe's own metrics. Only the overall result has them."""
    seat: dict[str, Any] = field(default_factory=dict)
    """For a seat's result: its role and opponent, and the shares of its wins and draws."""

    @property
    def estimate(self) -> Estimate:
        return estimate_of(self.measure.name, self.scores)

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self)
        del fields["measure"], fields["scores"], fields["seat"]
        derived = {
            self.measure.name: asdict(self.estimate),
            "per_problem": {problem: fmean(samples) for problem, samples in self.scores.items()},
            "samples": max(map(len, self.scores.values())),
            "total_tokens": sum(self.tokens.values()),
        }
        return fields | derived | self.seat


def results_of(by_seating: Sequence[Played], solo_answers: SoloAnswers) -> list[Result]:
    """Score whoever also answered alone, each seat that has a payoff, each seating, and last all seatings together."""
    parts: dict[str, Result] = {}
    teams = []
    for seating, episodes in by_seating:
        parts |= _solo_results(episodes, solo_answers)
        teams.append(team_result(_describe(seating), episodes))

    everything = [episode for _, episodes in by_seating for episode in episodes]
    if len(teams) > 1:
        teams.append(team_result("mean of seatings", everything))
    teams[-1] = replace(teams[-1], figures=_recipe_metrics(finished(everything)))
    return [*parts.values(), *_seat_results(everything), *teams]


def team_result(name: str, episodes: Sequence[Episode]) -> Result:
    """Score the run's own seats together, against their opponents if they met any."""
    scored = against_opponents(episodes)
    score = functools.partial(score_of, measure=measure_of(scored))
    return _result(f"{name} against rivals" if scored[0].match else name, scored, score)


def answered_by(episode: Episode, final: Turn, turns: list[Turn]) -> Episode:
    """Return the episode as if it had taken only these turns, and `final` were its answer."""
    return replace(episode, turns=turns, final=final, grade=final.grade or Grade(None, False), outcomes={})


def _result(name: str, rolled_out: Sequence[Episode], score: Callable[[Episode], float | None]) -> Result:
    episodes = finished(rolled_out)
    scores = numbers_by_key((episode.problem.id, score(episode)) for episode in episodes)
    if not scores:
        cause = "the reward function scored none of its answers" if episodes else "all of its episodes failed"
        raise ArenaError(f"There is no score for {name}: {cause}.")

    tokens = Counter[str]()
    for episode in episodes:
        for turn in episode.turns:
            tokens[turn.role] += turn.tokens
    return Result(
        name=name,
        measure=measure_of(episodes),
        scores=scores,
        tokens={role: total / len(episodes) for role, total in tokens.items()},
        truncated=fmean(episode.final.truncated for episode in episodes),
        illegal=fmean(episode.ending == "illegal" for episode in episodes),
        overlong=fmean(episode.ending == "overlong" for episode in episodes),
        unscored=len(episodes) - sum(map(len, scores.values())),
        failed=len(rolled_out) - len(episodes),
    )


def _describe(seating: Mapping[str, str]) -> str:
    return ", ".join(role if role == policy else f"{role} {policy}" for role, policy in seating.items())


def _solo_results(episodes: Sequence[Episode], solo_answers: SoloAnswers) -> dict[str, Result]:
    """Score only those who answered alone in every episode, so that all results are over the same problems."""
    failed = [episode for episode in episodes if episode.failure]
    by_name = defaultdict[str, list[Episode]](failed.copy)
    for episode in finished(episodes):
        for name, turn in solo_answers(episode).items():
            by_name[name].append(answered_by(episode, turn, [turn]))
    return {name: team_result(f"{name} alone", solo) for name, solo in by_name.items() if len(solo) == len(episodes)}


def _seat_results(episodes: Sequence[Episode]) -> list[Result]:
    seats = dict.fromkeys((role, _opponent(episode)) for episode in finished(episodes) for role in our_payoffs(episode))
    return [_seat_result(role, opponent, episodes) for role, opponent in seats]


def _seat_result(role: str, opponent: str, episodes: Sequence[Episode]) -> Result:
    games = [episode for episode in episodes if _opponent(episode) == opponent and is_ours(episode, role)]
    shares = means(wins(game.outcomes, role) for game in finished(games) if role in game.outcomes)
    result = _result(f"{role} against {opponent}", games, lambda game: game.outcomes.get(role))
    return replace(result, seat={"against": opponent, "role": role, "win": None, "draw": None} | shares)


def _opponent(episode: Episode) -> str:
    return episode.match.opponent if episode.match else SELF


def _recipe_metrics(episodes: Sequence[Episode]) -> dict[str, Estimate]:
    values = by_problem(episodes, lambda episode: episode.stats.items())
    return {name: estimate_of(name, values[name]) for name in sorted(values)}
