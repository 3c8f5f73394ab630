"""95% intervals for curves that are means over episodes. The unit is a problem, so they need the episode logs."""

from collections.abc import Sequence
from functools import partial
from typing import TypeVar

from verl_arena.results.logged import episode_logs, logged_episodes
from verl_arena.results.measures import ByProblem, Keyed, by_problem
from verl_arena.results.metrics import score_metrics, seating_name
from verl_arena.storage.run_folder import RunFolder, step_in
from verl_arena.types.episode import Episode

MAX_LOGS = 200
MAX_BYTES = 2**27
"""Of each split's logs, which are read at even spaces."""

T = TypeVar("T")


def values_by_step(run: RunFolder, split: str) -> dict[int, ByProblem]:
    logs = episode_logs(run, split)
    if not logs:
        return {}
    typical_bytes = max(1, logs[-1].stat().st_size)
    chosen = spread(logs, min(MAX_LOGS, max(2, MAX_BYTES // typical_bytes)))
    return {step_in(log): by_problem(logged_episodes(log), partial(_metrics, split)) for log in chosen}


def spread(items: Sequence[T], most: int) -> list[T]:
    """Pick items at even spaces, with the first and the last."""
    count = min(len(items), most)
    return [items[place * (len(items) - 1) // max(1, count - 1)] for place in range(count)]


def _metrics(split: str, episode: Episode) -> Keyed:
    yield from score_metrics(episode, split)
    if episode.grade.score is not None:
        seating = seating_name({turn.role: turn.policy for turn in episode.turns})
        yield f"{split}/seating/{seating}/acc", episode.grade.correct
