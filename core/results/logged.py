"""Reading a run's episode logs back, so that its reports are computed as its metrics were."""

from pathlib import Path
from typing import Any

from verl_arena.storage.run_folder import RunFolder, step_in
from verl_arena.types.episode import Episode
from verl_arena.types.match import Match
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Grade, Turn
from verl_arena.utils.json_lines import readable_rows


def episode_logs(run: RunFolder, split: str) -> list[Path]:
    """Return the logs of `train` or `val`, oldest first."""
    return sorted(run.episodes.glob(f"{split}_*.jsonl"), key=step_in)


def logged_episodes(log: Path) -> list[Episode]:
    """Return the episodes that did not fail, with their scores and without their texts."""
    return [_episode(row) for row in readable_rows(log, "turns", finished=True) if not row.get("failure")]


def _episode(row: dict[str, Any]) -> Episode:
    turns = [
        Turn(turn["role"], "", turn["policy"], reward=turn["reward"], grade=turn["grade"] and Grade(**turn["grade"]))
        for turn in row["turns"]
    ]
    return Episode(
        problem=Problem("", id=row["problem"]["id"]),
        sample=row["sample"],
        turns=turns,
        final=Turn("", ""),
        grade=Grade(row["score"], row["correct"]),
        stats=row["stats"],
        trunk=row.get("trunk"),
        outcomes=row.get("outcomes", {}),
        match=Match(**row["match"]) if row.get("match") else None,
    )
