"""From what a user names, to problems with ids."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from verl_arena.data import files, gym, hub
from verl_arena.data.columns import expected_names
from verl_arena.data.folders import split_spec, tables_by_path
from verl_arena.data.presets import read_preset
from verl_arena.data.rows import to_problems
from verl_arena.data.split import digest, text_key
from verl_arena.data.table import check_length
from verl_arena.errors import ArenaError
from verl_arena.settings.arena import Columns
from verl_arena.types.problem import Problem

_SHARD = re.compile(r"-\d+-of-\d+[^/]*$")


def read_problems(
    spec: str | Sequence[str],
    columns: Columns = Columns(),  # noqa: B008
    needs_answers: bool = True,
) -> list[Problem]:
    """Read problems from one or more files, folders, wildcards, Hugging Face datasets, presets or `gym:` tasks."""
    specs = [spec] if isinstance(spec, str | os.PathLike) else list(spec)
    if not specs or not all(specs):
        raise ArenaError("No data was named. Give a file, a hub data set or a preset.")
    problems: list[Problem] = []
    origins: list[str] = []
    for one in specs:
        for origin, read in _read(str(one), columns, needs_answers):
            problems += read
            origins += [origin] * len(read)
            check_length("The data", len(problems))
    names = _short_names(set(origins))
    if len(names) > 1:
        problems = [replace(problem, file=names[origin]) for problem, origin in zip(problems, origins, strict=True)]
    return _with_ids(problems)


def _read(spec: str, columns: Columns, needs_answers: bool) -> Iterator[tuple[str, list[Problem]]]:
    """Yield the problems of each file, with its path. The shards of one data set share theirs."""
    if spec.startswith(("preset:", gym.PREFIX)):
        yield spec, read_preset(spec) if spec.startswith("preset:") else gym.read_gym(spec)
        return
    tables = [(spec, hub.read_hub(spec))] if is_on_hub(spec) else tables_by_path(spec, expected_names(columns))
    count = 0
    for path, table in tables:
        check_length(spec, count + table.length)
        problems = to_problems(table, columns, needs_answers=needs_answers)
        count += len(problems)
        yield _SHARD.sub("", path), problems
    if not count:
        raise ArenaError(f"{spec} holds no problems.")


def _short_names(origins: Collection[str]) -> dict[str, str]:
    """Name each local path by its shortest ending that no other has, such as `gsm8k/test.parquet`."""
    names = {origin: origin for origin in origins}
    unnamed = {origin: origin.split("/") for origin in origins if origin.startswith("/")}
    for length in range(1, max(map(len, unnamed.values()), default=0)):
        endings = {origin: "/".join(parts[-length:]) for origin, parts in unnamed.items()}
        counts = Counter(endings.values())
        for origin, ending in endings.items():
            if counts[ending] == 1:
                names[origin] = ending
                del unnamed[origin]
    return names


def is_on_hub(spec: str) -> bool:
    path, _ = split_spec(spec)
    is_local = files.is_data_file(path) or not hub.SPEC.fullmatch(spec) or path.parent.is_dir()
    return spec.startswith("hf:") or not is_local


def _with_ids(problems: list[Problem]) -> list[Problem]:
    seen: Counter[str] = Counter()
    result = []
    for problem in problems:
        # The gold stays out of the hash, because CSV cannot tell 27 from "27".
        parts = [*(message["content"] for message in problem.context), problem.text]
        name = digest(text_key("\0".join(parts)))[:12]
        seen[name] += 1
        result.append(replace(problem, id=name if seen[name] == 1 else f"{name}-{seen[name]}"))
    return result
