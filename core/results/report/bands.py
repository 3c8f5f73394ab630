"""95% intervals for curves that are means over episodes. The unit is a problem, so they need the episode logs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from verl_arena.results.intervals import UNBOUNDED, Estimate, limits_of, mean_of, pass_rate
from verl_arena.results.payoffs import verdict
from verl_arena.settings.game import SNAPSHOTS
from verl_arena.storage.run_folder import RunFolder, step_in
from verl_arena.utils.json_lines import readable_rows

MAX_LOGS = 200
MAX_BYTES = 2**27
"""Of each split's logs, which are read at even spaces."""

Figures = dict[str, dict[str, list[float]]]
"""By metric and problem."""


def figures_by_step(run: RunFolder, split: str) -> dict[int, Figures]:
    logs = sorted(run.episodes.glob(f"{split}_*.jsonl"), key=step_in)
    if not logs:
        return {}
    typical = max(1, logs[-1].stat().st_size)
    return {step_in(path): _figures(path, split) for path in spread(logs, min(MAX_LOGS, max(2, MAX_BYTES // typical)))}


def spread(logs: Sequence[Path], most: int) -> list[Path]:
    """At even spaces, with the first and the last."""
    count = min(len(logs), most)
    return [logs[round(place * (len(logs) - 1) / max(1, count - 1))] for place in range(count)]


def estimate_of(key: str, by_problem: Mapping[str, Sequence[float]]) -> Estimate | None:
    """None where the problems give no measure of the spread."""
    means = [fmean(own) for own in by_problem.values()]
    is_amount = key.endswith(("/reward", "/payoff")) or "credit/" in key
    if not is_amount and all(value in (0, 1) for own in by_problem.values() for value in own):
        return pass_rate(means, max(map(len, by_problem.values())))
    if len(set(means)) < 2:
        return None
    return mean_of(means, UNBOUNDED if is_amount else limits_of(means))


def _figures(path: Path, split: str) -> Figures:
    found: Figures = defaultdict(lambda: defaultdict(list))
    for episode in readable_rows(path, "turns", finished=True):
        for key, value in _of_episode(episode, split):
            found[key][episode["problem"]["id"]].append(float(value))
    return found


def _of_episode(episode: dict[str, Any], split: str) -> Iterator[tuple[str, float]]:
    """Under the names that `metrics.jsonl` has for their means."""
    if episode.get("failure"):
        return
    match = episode.get("match")
    turns = [turn for turn in episode["turns"] if not match or turn["role"] == match["role"]]
    yield from ((f"policy/{turn['policy']}/reward", turn["reward"]) for turn in turns if turn["reward"] is not None)
    yield from _of_game(episode.get("outcomes") or {}, match, split)
    if "trunk" in episode:
        return
    prefix = "val/" if split == "val" else ""
    yield from ((prefix + name, value) for name, value in episode["stats"].items() if isinstance(value, int | float))
    if episode["score"] is not None:
        yield f"{split}/acc", episode["correct"]
        yield f"{split}/score", episode["score"]
        seating = {turn["role"]: turn["policy"] for turn in turns}
        yield f"{split}/seating/{'-'.join(seating.values())}/acc", episode["correct"]
    for turn in turns:
        if turn["reward"] is not None:
            yield f"{prefix}role/{turn['role']}/reward", turn["reward"]
        if turn["grade"] and turn["grade"]["score"] is not None:
            yield f"{prefix}role/{turn['role']}/acc", turn["grade"]["correct"]


def _of_game(payoffs: dict[str, float], match: dict[str, str] | None, split: str) -> Iterator[tuple[str, float]]:
    seats = {role: f"{split}/seat/{role}" for role in payoffs}
    if match:
        opponent = SNAPSHOTS if match["opponent"].startswith("@") else match["opponent"]
        seats = {match["role"]: f"{split}/against/{opponent}/{match['role']}"}
    for role, prefix in seats.items():
        yield f"{prefix}/payoff", payoffs[role]
        if own := verdict(payoffs, role):
            yield f"{prefix}/win", own == "win"
