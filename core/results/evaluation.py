"""The rows of an evaluation: scores by problem, with their intervals and their costs in tokens."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.results.intervals import Estimate, Scores, estimate_of, mean_of_estimates
from verl_arena.results.measures import PAYOFF, ByProblem, Measure, RewardKind, by_problem, outcomes_of
from verl_arena.results.metrics import finished, means
from verl_arena.results.payoffs import against_opponents, is_ours, our_payoffs, wins
from verl_arena.results.subsets import kinds_to_list, subsets
from verl_arena.settings.game import SELF
from verl_arena.types.episode import Episode
from verl_arena.types.turn import Grade, Turn
from verl_arena.utils.notices import notice

Played = tuple[Mapping[str, str], Sequence[Episode]]
"""A seating, and the episodes that were rolled out in it."""
SoloAnswers = Callable[[Episode], Mapping[str, Turn]]
"""Gives an episode's graded turns that answered the problem without help, by name."""


@dataclass(frozen=True)
class Result:
    """The scores of a seating, a seat, a policy alone, or the team on one file or source."""

    name: str
    reward: RewardKind
    values: ByProblem
    """By the measure's key."""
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
    def measures(self) -> list[Measure]:
        """The main one first."""
        return self.reward.measures

    @property
    def scores(self) -> Scores:
        """The values of the main measure."""
        return self.values[self.measures[0].key]

    @property
    def estimates(self) -> dict[str, Estimate]:
        """By the measure's key."""
        return {key: estimate_of(key, scores) for key, scores in self.values.items()}

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self)
        del fields["reward"], fields["values"], fields["seat"]
        derived = {
            "metric": self.measures[0].name,
            **_by_name(self.estimates, self.measures),
            "per_problem": {problem: fmean(samples) for problem, samples in self.scores.items()},
            "samples": max(map(len, self.scores.values())),
            "total_tokens": sum(self.tokens.values()),
        }
        return fields | derived | self.seat


@dataclass(frozen=True)
class Breakdown:
    """The team's result on each file, or on each source."""

    kind: str
    results: dict[str, Result]
    """By the name of the file or source."""
    is_complete: bool
    """Every file or source has a score. Without one, a mean would not be comparable with another run's."""

    @property
    def mean(self) -> dict[str, Estimate]:
        """The mean that weighs each result equally, by the measure's key."""
        estimates = [result.estimates for result in self.results.values()]
        shared = [key for key in estimates[0] if self.is_complete and all(key in each for each in estimates)]
        return {key: mean_of_estimates([each[key] for each in estimates]) for key in shared}

    def to_json(self) -> dict[str, Any]:
        measures = next(iter(self.results.values())).measures
        return {
            f"{self.kind}s": [result.to_json() | {"name": name} for name, result in self.results.items()],
            f"mean_of_{self.kind}s": _by_name(self.mean, measures),
        }


def breakdowns_of(episodes: Sequence[Episode], reward: RewardKind) -> list[Breakdown]:
    """Score each file and each source, where there are several."""
    breakdowns = []
    for kind in kinds_to_list(episodes):
        results = {}
        by_name = subsets(against_opponents(episodes), kind)
        for name, subset in by_name.items():
            values = outcomes_of(finished(subset))
            if reward.measures[0].key in values:
                results[name] = _result(f"{kind} {name}", subset, values, reward)
            else:
                notice(f"the {kind} {name} has no episode with a score, so there is no mean of {kind}s.")
        if results:
            breakdowns.append(Breakdown(kind, results, is_complete=len(results) == len(by_name)))
    return breakdowns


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
    kept = finished(scored)
    label = f"{name} against rivals" if scored[0].match else name
    return _result(label, scored, outcomes_of(kept), RewardKind.of(kept))


def answered_by(episode: Episode, final: Turn, turns: list[Turn]) -> Episode:
    """Return the episode as if it had taken only these turns, and `final` were its answer."""
    return replace(episode, turns=turns, final=final, grade=final.grade or Grade(None, False), outcomes={})


def _result(name: str, rolled_out: Sequence[Episode], values: ByProblem, reward: RewardKind) -> Result:
    episodes = finished(rolled_out)
    if reward.measures[0].key not in values:
        cause = "the reward function scored none of its answers" if episodes else "all of its episodes failed"
        raise ArenaError(f"There is no score for {name}: {cause}.")

    tokens = Counter[str]()
    for episode in episodes:
        for turn in episode.turns:
            tokens[turn.role] += turn.tokens
    return Result(
        name=name,
        reward=reward,
        values=values,
        tokens={role: total / len(episodes) for role, total in tokens.items()},
        truncated=fmean(episode.final.truncated for episode in episodes),
        illegal=fmean(episode.ending == "illegal" for episode in episodes),
        overlong=fmean(episode.ending == "overlong" for episode in episodes),
        unscored=sum(episode.grade.score is None and not our_payoffs(episode) for episode in episodes),
        failed=len(rolled_out) - len(episodes),
    )


def _by_name(estimates: Mapping[str, Estimate], measures: Sequence[Measure]) -> dict[str, Any]:
    return {measure.name: asdict(estimates[measure.key]) for measure in measures if measure.key in estimates}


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
    payoffs = by_problem(finished(games), lambda game: [(PAYOFF.key, game.outcomes.get(role))])
    result = _result(f"{role} against {opponent}", games, payoffs, RewardKind(is_payoff=True))
    unscored = sum(role not in game.outcomes for game in finished(games))
    seat = {"against": opponent, "role": role, "win": None, "draw": None} | shares
    return replace(result, unscored=unscored, seat=seat)


def _opponent(episode: Episode) -> str:
    return episode.match.opponent if episode.match else SELF


def _recipe_metrics(episodes: Sequence[Episode]) -> dict[str, Estimate]:
    values = by_problem(episodes, lambda episode: episode.stats.items())
    return {name: estimate_of(f"val/{name}", values[name]) for name in sorted(values)}
