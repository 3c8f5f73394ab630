"""Figures that describe a batch of episodes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from verl_arena.results.payoffs import payoff_figures
from verl_arena.types.episode import Episode
from verl_arena.types.match import BASE
from verl_arena.types.turn import Grade, Turn

_COSTS = ("generations", "tokens", "gradings")


class Means:
    """The mean of each name's finite numbers. Anything else, such as a reward function's text details, is skipped."""

    def __init__(self) -> None:
        self._numbers: dict[str, list[float]] = defaultdict(list)

    def add(self, name: str, value: Any) -> None:
        if isinstance(value, int | float) and math.isfinite(value):
            self._numbers[name].append(value)

    def add_all(self, prefix: str, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self.add(prefix + name, value)

    def result(self) -> dict[str, float]:
        return {name: fmean(numbers) for name, numbers in self._numbers.items()}


def means(rows: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """Each key's mean over the rows that have it."""
    found = Means()
    for row in rows:
        found.add_all("", row)
    return found.result()


def training_metrics(rolled_out: Sequence[Episode]) -> dict[str, float]:
    found = Means()
    episodes = [episode for episode in rolled_out if not episode.failure]
    for episode in episodes:
        for turn in _own_turns(episode):
            if turn.policy != BASE:
                found.add(f"policy/{turn.policy}/reward", turn.reward)
    for name, value in payoff_figures(episodes):
        found.add(f"train/{name}", value)
    # A branch repeats the turns of a chosen episode, and would flatter the team.
    for episode in (episode for episode in episodes if episode.trunk is None):
        _add_outcome(found, "train/", episode)
        _add_details(found, "", episode)
    return found.result() | _counts("count/", rolled_out)


def validation_metrics(by_seating: Mapping[str, Sequence[Episode]]) -> dict[str, float]:
    """Means over all seatings, and the final answer's accuracy in each when there are several."""
    found = Means()
    rolled_out = [episode for episodes in by_seating.values() for episode in episodes]
    everything = [episode for episode in rolled_out if not episode.failure]
    for episode in everything:
        _add_outcome(found, "val/", episode)
        _add_details(found, "val/", episode)
    for name, value in payoff_figures(everything):
        found.add(f"val/{name}", value)
    if len(by_seating) > 1:
        for name, episodes in by_seating.items():
            for episode in episodes:
                if not episode.failure:
                    _add_grade(found, f"val/seating/{name}/", episode.grade)
    return found.result() | _counts("val/count/", rolled_out)


def tokens_spent(rows: Iterable[Mapping[str, Any]]) -> int:
    """The tokens sampled for training in these rows of `metrics.jsonl`, replays and judges included."""
    total = 0.0
    for row in rows:
        # Release 0.1.0 logged only the mean of the episodes that were trained on.
        total += row.get("count/tokens", row.get("cost/tokens", 0) * row.get("count/episodes", 0))
    return round(total)


def seating_name(seating: Mapping[str, str]) -> str:
    """The policies in the order of their roles, as in `a-b`."""
    return "-".join(seating.values())


def _add_grade(found: Means, prefix: str, grade: Grade) -> None:
    if grade.score is not None:
        found.add(prefix + "score", grade.score)
        found.add(prefix + "acc", grade.correct)


def _add_outcome(found: Means, prefix: str, episode: Episode) -> None:
    """The final answer's figures, overall and for its data source."""
    _add_grade(found, prefix, episode.grade)
    source = f"{prefix}source/{episode.problem.source}/"
    _add_grade(found, source, episode.grade)
    for name, value in episode.grade.details.items():
        if name != "acc":
            found.add(source + name, value)
    found.add(prefix + "tokens", sum(turn.tokens for turn in episode.turns))


def _add_details(found: Means, prefix: str, episode: Episode) -> None:
    """The recipe's own figures, the costs, and each role's figures."""
    found.add_all(prefix, episode.stats)
    for name in _COSTS:
        found.add(f"{prefix}cost/{name}", episode.cost.get(name))
    for turn in _own_turns(episode):
        role = f"{prefix}role/{turn.role}/"
        found.add(role + "reward", turn.reward)
        found.add(role + "tokens", turn.tokens)
        found.add(role + "truncated", turn.truncated)
        found.add_all(role + "reward/", turn.parts)
        if turn.grade:
            _add_grade(found, role, turn.grade)


def _counts(prefix: str, rolled_out: Sequence[Episode]) -> dict[str, float]:
    episodes = [episode for episode in rolled_out if not episode.failure]
    turns = _turns(episodes)
    calls = [call for turn in turns for call in turn.calls]
    grades = [turn.grade for turn in turns if turn.grade]
    counts = {
        "episodes": len(episodes),
        "failed_episodes": len(rolled_out) - len(episodes),
        "unscored_episodes": sum(episode.grade.score is None and not episode.outcomes for episode in episodes),
        "cut_prompts": sum(turn.cut_tokens > 0 for turn in turns),
        "endless_replays": sum(episode.cost.get("endless_replays", 0) for episode in episodes),
        "unreadable_verdicts": sum(episode.cost.get("unreadable_verdicts", 0) for episode in episodes),
        "pairs": sum(len(episode.pairs) for episode in episodes),
        "invalid_tool_calls": sum(not call.valid for call in calls),
        "reward_timeouts": sum(bool(grade.details.get("timeout")) for grade in grades),
    }
    for name in ("replaced_rewards", "unfinished_blames", "withheld_calls"):
        if count := sum(episode.cost.get(name, 0) for episode in episodes):
            counts[name] = count
    if any(episode.outcomes for episode in episodes):
        counts["illegal_moves"] = sum(episode.ending == "illegal" for episode in episodes)
        counts["overlong_games"] = sum(episode.ending == "overlong" for episode in episodes)
    return {prefix + name: count for name, count in counts.items()}


def _turns(episodes: Sequence[Episode]) -> list[Turn]:
    return [turn for episode in episodes for turn in episode.turns]


def _own_turns(episode: Episode) -> list[Turn]:
    """Without an opponent's."""
    return [turn for turn in episode.turns if not episode.match or turn.role == episode.match.role]
