"""The parts of a batch that are scored on their own: each data file, each data source and each role assignment."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from verl_arena.types.episode import Episode

FILE, SOURCE, SEATING = "file", "source", "seating"
_NAMES: dict[str, Callable[[Episode], str]] = {
    FILE: lambda episode: episode.problem.file,
    SOURCE: lambda episode: episode.problem.source,
    SEATING: lambda episode: episode.seating,
}


def subsets(episodes: Sequence[Episode], kind: str) -> dict[str, list[Episode]]:
    """Split episodes by file, source or seating. A single file or seating has no name, and gives no subset."""
    by_name = defaultdict(list)
    for episode in episodes:
        by_name[_NAMES[kind](episode)].append(episode)
    return {name: subset for name, subset in by_name.items() if name or kind == SOURCE}


def kinds_to_list(episodes: Sequence[Episode]) -> list[str]:
    """Return which of FILE and SOURCE have several names. Sources that only repeat the files are not listed."""
    pairs = {(episode.problem.file, episode.problem.source) for episode in episodes}
    files = {file for file, _ in pairs}
    sources = {source for _, source in pairs}
    repeats_files = len(files) == len(sources) == len(pairs)
    return [FILE] * (len(files) > 1) + [SOURCE] * (len(sources) > 1 and not repeats_files)


def mean_of_subsets(kind: str) -> str:
    """Return the name of the mean that weighs each subset equally, as in `val/mean_of_files/acc`."""
    return f"mean_of_{kind}s"
