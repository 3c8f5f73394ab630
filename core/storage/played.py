"""The episodes that were rolled out one step ahead, in a checkpoint that is taken before they are trained on."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from verl_arena.errors import ArenaError, explained
from verl_arena.storage.episode_lines import Row, read_episode, training_row
from verl_arena.types.episode import Episode
from verl_arena.utils.files import flush_to_disk
from verl_arena.utils.json_lines import read_uncut, write_lines

PLAYED = "next_episodes.jsonl"


def write_played(checkpoint: Path, updates: Mapping[str, int], episodes: Sequence[Episode]) -> None:
    """Write the episodes after a line with `updates`, each policy's update count when they were sampled."""
    with explained(f"Could not write {checkpoint / PLAYED}", OSError):
        write_lines(checkpoint / PLAYED, [{"updates": updates}, *_rows(episodes)])
        flush_to_disk(checkpoint / PLAYED)


def read_played(checkpoint: Path) -> tuple[dict[str, int], list[Episode]] | None:
    """Return what `write_played` was given, or None if the checkpoint has no such episodes."""
    if not (checkpoint / PLAYED).exists():
        return None
    try:
        head, *rows = read_uncut(checkpoint / PLAYED)
        problem = None
        for row in rows:
            problem = row["problem"] = row["problem"] or problem
        return head["updates"], list(map(read_episode, rows))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ArenaError(f"Cannot read {checkpoint / PLAYED}: {error}. Without it, that step is played anew.") from None


def _rows(episodes: Sequence[Episode]) -> Iterator[Row]:
    """A problem may hold a program's tests, so only the first of its episodes has it."""
    previous = None
    for episode in episodes:
        yield training_row(episode) | {"problem": None if episode.problem is previous else vars(episode.problem)}
        previous = episode.problem
