"""Reading a run's episode logs back, so that its reports are computed as its metrics were."""

from pathlib import Path

from verl_arena.results.metrics import finished
from verl_arena.storage.episode_lines import read_episode
from verl_arena.storage.run_folder import RunFolder, step_in
from verl_arena.types.episode import Episode
from verl_arena.utils.json_lines import readable_rows


def episode_logs(run: RunFolder, split: str) -> list[Path]:
    """Return the logs of `train` or `val`, oldest first."""
    return sorted(run.episodes.glob(f"{split}_*.jsonl"), key=step_in)


def logged_episodes(log: Path) -> list[Episode]:
    """Return a log's episodes that did not fail."""
    return finished(map(read_episode, readable_rows(log, "turns", finished=True)))
