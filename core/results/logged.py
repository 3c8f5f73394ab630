"""Reading a run's episode logs back, so that its intervals are of the very means that it logged."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cachetools import LRUCache, cached

from verl_arena.results.intervals import Estimate
from verl_arena.results.measures import ByProblem, Measure, RewardKind, common_measures
from verl_arena.results.metrics import Measured, seating_name
from verl_arena.results.subsets import kinds_to_list
from verl_arena.storage.episode_lines import read_episode
from verl_arena.storage.run_folder import Log, RunFolder
from verl_arena.types.episode import Episode
from verl_arena.utils.json_lines import readable_rows

_CACHED_PROBLEMS = 1_000_000
"""Counted once for each metric and log."""


@dataclass(frozen=True)
class Logged:
    """What one log's episodes measure."""

    step: int
    reward: RewardKind
    kinds: list[str]
    """Which of file and source have several names."""
    values: ByProblem
    estimates: dict[str, Estimate]

    @property
    def measures(self) -> list[Measure]:
        return self.reward.measures

    @property
    def is_scored(self) -> bool:
        """Whether any episode of a validation has a score or a payoff."""
        return "val/score" in self.values or "val/payoff" in self.values

    def estimate(self, metric: str, value: float | None) -> Estimate | None:
        """Return the interval of a value in `metrics.jsonl`, or None if the log does not give that value."""
        estimate = self.estimates.get(metric)
        is_same = estimate and value is not None and math.isclose(estimate.mean, value, abs_tol=1e-9)
        return estimate if is_same else None


Reader = Callable[[Log], Logged]


def read_log(log: Log) -> Logged:
    episodes = [read_episode(row) for row in readable_rows(log.path, "turns", finished=True)]
    if log.split == "val":
        episodes = list(map(_with_seating, episodes))
    measured = Measured(episodes, log.split)
    return Logged(log.step, RewardKind.of(episodes), kinds_to_list(episodes), measured.values, measured.estimates())


def validation_at(run: RunFolder, step: int) -> Logged | None:
    log = next((log for log in run.episode_logs("val") if log.step == step), None)
    return read_log(log) if log else None


def cached_reader() -> Reader:
    """Return a `read_log` that reads a log again only if it has changed."""
    cache = LRUCache[Any, Logged](_CACHED_PROBLEMS, lambda logged: sum(map(len, logged.values.values())))
    read = cached(cache)(lambda log, changed: read_log(log))
    return lambda log: read(log, log.path.stat().st_mtime_ns)


def main_measures(logs: Sequence[Logged]) -> list[Measure]:
    """Return the measures for comparing several logs, the main one first."""
    return common_measures(logged.reward for logged in logs)


def _with_seating(episode: Episode) -> Episode:
    """Name the seating by who spoke, where the log has no name for it, as in formats 1 and 2."""
    spoken = seating_name({turn.role: turn.policy for turn in episode.turns})
    return replace(episode, seating=episode.seating or spoken)
