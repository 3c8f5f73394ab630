"""What a local spec names: a file, the files that match a wildcard, or one split of a folder."""

import glob
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from verl_arena.data.arrow import table_of
from verl_arena.data.files import is_data_file, read_file
from verl_arena.data.table import Table, check_length
from verl_arena.errors import ArenaError, explained
from verl_arena.utils.notices import notice

T = TypeVar("T")


def split_spec(spec: str) -> tuple[Path, str | None]:
    """Return a spec's path, and the split or the sheet after its `@`."""
    path = Path(os.path.expanduser(spec))
    name, mark, part = str(path).rpartition("@")
    return (Path(name), part) if mark and name and not path.exists() and Path(name).exists() else (path, None)


def matches(path: Path) -> list[Path]:
    """Return the path itself if it exists, or else those that it matches as a wildcard."""
    return [path] if path.exists() else [Path(name) for name in sorted(glob.glob(str(path), recursive=True))]


def is_saved_data_set(folder: Path) -> bool:
    """Tell whether `save_to_disk` wrote this folder."""
    return (folder / "dataset_dict.json").is_file() or (
        (folder / "state.json").is_file() and any(folder.glob("*.arrow"))
    )


def local_tables(spec: str, known: Collection[str]) -> Iterator[Table]:
    return (table for _, table in tables_by_path(spec, known))


def tables_by_path(spec: str, known: Collection[str]) -> Iterator[tuple[str, Table]]:
    """Yield each table with the file or folder that the spec names for it, and its `@` part if it has one."""
    named, part = split_spec(spec)
    paths = matches(named)
    if not paths:
        raise ArenaError(f"No such file: {named.absolute()}")
    for path in paths:
        name = f"{path.absolute()}@{part}" if part else str(path.absolute())
        if not path.is_dir():
            yield name, read_file(path, known, part)
        elif is_saved_data_set(path):
            table = open_saved(path, part)
            check_length(table.name, table.length)
            yield name, table
        else:
            yield from ((name, read_file(shard, known)) for shard in _shards(path, part))


def open_saved(folder: Path, split: str | None) -> Table:
    import datasets

    with explained(f"Cannot read {folder} as a saved data set"):
        data = datasets.load_from_disk(str(folder))
    splits = data if isinstance(data, datasets.DatasetDict) else {str(data.split or "train"): data}
    return table_of(str(folder), _one_split(folder, splits, split))


def _shards(folder: Path, split: str | None) -> list[Path]:
    """`datasets` tells the splits by the names of the files and their folders."""
    from datasets.data_files import DataFilesDict, get_data_patterns

    with explained(f"Found no data files in {folder}"):
        base = str(folder.absolute())
        found = DataFilesDict.from_patterns(get_data_patterns(base), base)
    splits = {str(name): [Path(file) for file in files if _is_shard(Path(file))] for name, files in found.items()}
    shards = _one_split(folder, {name: files for name, files in splits.items() if files}, split)

    in_splits = {file for files in splits.values() for file in files}
    visible = (Path(name) for name in glob.glob(os.path.join(glob.escape(base), "**"), recursive=True))
    others = [path for path in visible if path.is_file() and path not in in_splits and not _is_about_data(path)]
    if others:
        notice(
            f"{folder}: left out {len(others)} of its files, such as {others[0].name}, because they are not data or "
            "belong to no split."
        )
    if len(parents := {shard.parent.name for shard in shards}) > 1:
        notice(f"{folder}: read the files of {len(parents)} folders as one: {', '.join(sorted(parents)[:5])}.")
    return shards


def _is_shard(path: Path) -> bool:
    return is_data_file(path) and path.suffix.lower() != ".txt"


def _is_about_data(path: Path) -> bool:
    return path.name.lower().startswith(("readme", "licen", "dataset_info", "_success"))


def _one_split(folder: Path, splits: Mapping[str, T], name: str | None) -> T:
    if not splits:
        raise ArenaError(f"Found no data files in {folder}.")
    if name is None and len(splits) == 1:
        return next(iter(splits.values()))
    if name is None or name not in splits:
        example = f"{folder}@{next(iter(splits))}"
        raise ArenaError(f"{folder} has the splits {', '.join(splits)}. Name one, as in {example}.")
    return splits[name]
