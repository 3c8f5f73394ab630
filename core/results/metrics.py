"""The metrics of a batch of episodes. Failed episodes are counted, and left out of everything else."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from verl_arena.results.intervals import Estimate, estimate_of, mean_of_estimates, value_of
from verl_arena.results.measures import ACCURACY, PAYOFF, SCORE, ByProblem, Keyed, by_problem, means_by_key, outcomes_of
from verl_arena.results.payoffs import is_ours, payoff_metrics
from verl_arena.results.subsets import FILE, SEATING, SOURCE, mean_of_subsets, subsets
from verl_arena.types.episode import Episode
from verl_arena.types.match import BASE
from verl_arena.types.turn import Turn

_PREFIX = {"train": "", "val": "val/"}
"""By split. Only the final answer's metrics and the payoffs begin with `train/`."""
_COSTS = ("generations", "tokens", "gradings")
"""These keys of `Episode.cost` are averaged. The others count what went wrong, and are summed."""


def means(rows: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """Return each key's mean over the rows that have it."""
    return means_by_key(item for row in rows for item in row.items())


def training_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    return _batch_metrics(episodes, "train")


def validation_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    return _batch_metrics(episodes, "val")


class Measured:
    """The metrics of a batch that have intervals, with the values behind them, under the names that are logged."""

    def __init__(self, rolled_out: Sequence[Episode], split: str) -> None:
        episodes = finished(rolled_out)
        self.values: ByProblem = by_problem(episodes, partial(_score_metrics, split=split))
        self.values |= _prefixed(f"{split}/", outcomes_of(episodes))
        for role in _graded_at_times(episodes):
            for name in ("score", "acc"):
                self.values.pop(f"{_PREFIX[split]}role/{role}/{name}", None)

        self._averaged: dict[str, list[str]] = {}
        """For each mean of files or sources, the metrics that it averages."""
        for kind in (SEATING, SOURCE, FILE):
            by_name = subsets(rolled_out, kind)
            for name, subset in by_name.items():
                self.values.update(_prefixed(f"{split}/{kind}/{name}/", outcomes_of(finished(subset))))
            if split == "val" and kind != SEATING and len(by_name) > 1:
                self._average(kind, list(by_name))

    def _average(self, kind: str, names: Sequence[str]) -> None:
        """If a file or source has no score there is no mean, since the others' would pass for a change."""
        for measure in (ACCURACY, SCORE, PAYOFF):
            parts = [f"val/{kind}/{name}/{measure.key}" for name in names]
            if all(part in self.values for part in parts):
                self._averaged[f"val/{mean_of_subsets(kind)}/{measure.key}"] = parts

    def means(self) -> dict[str, float]:
        means = {metric: value_of(metric, scores) for metric, scores in self.values.items()}
        return means | {metric: fmean(means[part] for part in parts) for metric, parts in self._averaged.items()}

    def estimates(self) -> dict[str, Estimate]:
        """Return the same means with their intervals."""
        estimates = {metric: estimate_of(metric, scores) for metric, scores in self.values.items()}
        for metric, parts in self._averaged.items():
            estimates[metric] = mean_of_estimates([estimates[part] for part in parts])
        return estimates


def finished(episodes: Iterable[Episode]) -> list[Episode]:
    """Return the episodes that did not fail."""
    return [episode for episode in episodes if not episode.failure]


def tokens_spent(rows: Iterable[Mapping[str, Any]]) -> int:
    """Return the tokens sampled for training in these rows of `metrics.jsonl`, replays and judges included."""
    total = 0.0
    for row in rows:
        # Release 0.1.0 logged only the mean of the episodes that were trained on.
        total += row.get("count/tokens", row.get("cost/tokens", 0) * row.get("count/episodes", 0))
    return round(total)


def seating_name(seating: Mapping[str, str]) -> str:
    """Join the policies in the order of their roles, as in `a-b`."""
    return "-".join(seating.values())


def _score_metrics(episode: Episode, split: str) -> Keyed:
    """Yield an episode's rewards, its roles' grades and its recipe's metrics."""
    turns = _our_turns(episode)
    for turn in turns:
        if split == "train" and turn.policy != BASE:
            yield f"policy/{turn.policy}/reward", turn.reward
    yield from payoff_metrics(episode, f"{split}/")
    # A branch repeats the turns of a chosen episode, and would flatter the team.
    if episode.trunk is not None:
        return
    yield from _prefixed(_PREFIX[split], episode.stats)
    for turn in turns:
        role = f"{_PREFIX[split]}role/{turn.role}/"
        yield role + "reward", turn.reward
        if turn.grade and turn.grade.score is not None:
            yield role + "score", turn.grade.score
            yield role + "acc", turn.grade.correct


def _batch_metrics(rolled_out: Sequence[Episode], split: str) -> dict[str, float]:
    episodes = finished(rolled_out)
    details = (item for episode in episodes if episode.trunk is None for item in _detail_metrics(episode, split))
    counts = _counts(episodes) | {"failed_episodes": len(rolled_out) - len(episodes)}
    return (
        means_by_key(details) | Measured(rolled_out, split).means() | dict(_prefixed(f"{_PREFIX[split]}count/", counts))
    )


def _graded_at_times(episodes: Sequence[Episode]) -> set[str]:
    """Return the roles that have no grade where the workflow made the answer itself.

    Their other grades are of the answers that it passed on as they stood, which are no fair sample.
    """
    roles = set[str]()
    for episode in episodes:
        if not episode.final.role:
            roles |= {turn.role for turn in episode.turns} - {turn.role for turn in episode.turns if turn.grade}
    return roles


def _detail_metrics(episode: Episode, split: str) -> Keyed:
    """Yield an episode's reward function's details, its costs, and the parts of its rewards."""
    source = f"{split}/source/{episode.problem.source}/"
    details = {name: value for name, value in episode.grade.details.items() if name != "acc"}
    yield from _prefixed(source, details)
    yield f"{split}/tokens", sum(turn.tokens for turn in episode.turns)
    for name in _COSTS:
        yield f"{_PREFIX[split]}cost/{name}", episode.cost.get(name)
    for turn in _our_turns(episode):
        role = f"{_PREFIX[split]}role/{turn.role}/"
        yield role + "tokens", turn.tokens
        yield role + "truncated", turn.truncated
        yield from _prefixed(role + "reward/", turn.parts)


def _prefixed(prefix: str, values: Mapping[str, Any]) -> Keyed:
    return ((prefix + name, value) for name, value in values.items())


def _counts(episodes: Sequence[Episode]) -> dict[str, int]:
    totals = Counter(endless_replays=0, unreadable_verdicts=0)
    for episode in episodes:
        totals.update(episode.cost)
    turns = [turn for episode in episodes for turn in episode.turns]
    endings = [episode.ending for episode in episodes]
    return {
        "episodes": len(episodes),
        "unscored_episodes": sum(map(_is_unscored, episodes)),
        "illegal_moves": endings.count("illegal"),
        "overlong_games": endings.count("overlong"),
        "cut_prompts": sum(turn.cut_tokens > 0 for turn in turns) + totals.pop("cut_prompts", 0),
        "pairs": sum(len(episode.pairs) for episode in episodes),
        "invalid_tool_calls": sum(turn.invalid_calls for turn in turns),
        "missed_formats": sum("missed_format" in turn.notes for turn in turns),
        "reward_timeouts": sum(bool(turn.grade.details.get("timeout")) for turn in turns if turn.grade),
        **{name: total for name, total in totals.items() if name not in _COSTS},
    }


def _is_unscored(episode: Episode) -> bool:
    return not (episode.rewards or any(turn.token_rewards for turn in episode.turns))


def _our_turns(episode: Episode) -> list[Turn]:
    return [turn for turn in (*episode.turns, *episode.candidates) if is_ours(episode, turn.role)]
