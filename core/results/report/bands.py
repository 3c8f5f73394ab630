"""95% intervals for curves that are means over episodes. The unit is a problem, so they need the episode logs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from verl_arena.results.intervals import UNBOUNDED, Estimate, limits_of, mean_of, pass_rate
from verl_arena.results.logged import episode_logs, logged_episodes
from verl_arena.results.measures import numbers_by_key
from verl_arena.results.metrics import score_metrics, seating_name
from verl_arena.storage.run_folder import RunFolder, step_in

MAX_LOGS = 200
MAX_BYTES = 2**27
"""Of each split's logs, which are read at even spaces."""

Figures = dict[str, dict[str, list[float]]]
"""By metric and problem."""


def figures_by_step(run: RunFolder, split: str) -> dict[int, Figures]:
    logs = episode_logs(run, split)
    if not logs:
        return {}
    typical = max(1, logs[-1].stat().st_size)
    return {step_in(path): _figures(path, split) for path in spread(logs, min(MAX_LOGS, max(2, MAX_BYTES // typical)))}


def spread(logs: Sequence[Path], most: int) -> list[Path]:
    """Pick logs at even spaces, with the first and the last."""
    count = min(len(logs), most)
    return [logs[round(place * (len(logs) - 1) / max(1, count - 1))] for place in range(count)]


def estimate_of(key: str, by_problem: Mapping[str, Sequence[float]]) -> Estimate | None:
    """Estimate a metric's mean. Return None where the problems give no measure of the spread."""
    means = [fmean(own) for own in by_problem.values()]
    is_amount = key.endswith(("/reward", "/payoff")) or "credit/" in key
    if not is_amount and all(value in (0, 1) for own in by_problem.values() for value in own):
        return pass_rate(means, max(map(len, by_problem.values())))
    if len(set(means)) < 2:
        return None
    return mean_of(means, UNBOUNDED if is_amount else limits_of(means))


def _figures(log: Path, split: str) -> Figures:
    by_metric = defaultdict(list)
    for episode in logged_episodes(log):
        metrics = list(score_metrics(episode, split))
        if episode.grade.score is not None:
            seating = seating_name({turn.role: turn.policy for turn in episode.turns})
            metrics.append((f"{split}/seating/{seating}/acc", episode.grade.correct))
        for name, value in metrics:
            by_metric[name].append((episode.problem.id, value))
    return {name: by_problem for name, values in by_metric.items() if (by_problem := numbers_by_key(values))}
