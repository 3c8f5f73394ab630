"""Reading logged episodes back, from a run folder or from a file that `verl-arena eval` wrote."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from verl_arena.errors import ArenaError, explained
from verl_arena.storage.episode_lines import problem_row, read_episode
from verl_arena.storage.run_folder import RunFolder
from verl_arena.types.episode import Episode
from verl_arena.utils.json_lines import readable_rows, write_lines

OPENING = r'\{"problem": \{"text":'
"""How such a file begins."""


def write_episodes(path: Path, episodes: Iterable[Episode]) -> None:
    """Write the lines of a run's log, each with its whole problem, since no run folder holds that."""
    write_lines(path, (episode.to_json() | {"problem": problem_row(episode.problem)} for episode in episodes))


def read_episodes(path: str | Path, split: Literal["train", "val"] = "train") -> Iterator[Episode]:
    """Yield the logged episodes of a run folder, oldest first, or those of a `verl-arena eval --episodes` file.

    A file's episodes count as the `train` split. The turns have their text, but no token ids.
    """
    path = Path(path)
    if path.is_file():
        yield from _in_file(path) if split == "train" else ()
        return
    run = RunFolder(path)
    logs = run.episode_logs(split)
    if not logs and split == "train":
        raise ArenaError(f"{path} has no training episodes.")
    # The log leaves out a problem's context, and whatever else is long.
    problems = {problem.id: problem for problem in run.read_problems(split)} if logs and run.has_problems() else {}
    for log in logs:
        for episode in _in_file(log.path):
            yield replace(episode, problem=problems.get(episode.problem.id, episode.problem))


def _in_file(path: Path) -> Iterator[Episode]:
    with explained(f"{path} holds no episodes of verl-arena's", (KeyError, TypeError, ValueError)):
        yield from map(read_episode, readable_rows(path, "turns", finished=True))
