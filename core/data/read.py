"""From what a user names, to problems with ids."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from verl_arena.data import files, gym, hub
from verl_arena.data.columns import expected_names
from verl_arena.data.folders import local_tables, split_spec
from verl_arena.data.presets import read_preset
from verl_arena.data.rows import to_problems
from verl_arena.data.split import digest, text_key
from verl_arena.data.table import check_length
from verl_arena.errors import ArenaError
from verl_arena.settings.arena import Columns
from verl_arena.types.problem import Problem


def read_problems(
    spec: str | Sequence[str],
    columns: Columns = Columns(),  # noqa: B008
    needs_answers: bool = True,
) -> list[Problem]:
    """The problems of one or several files, folders, wildcards, hub data sets, presets or `gym:` tasks."""
    specs = [spec] if isinstance(spec, str | os.PathLike) else list(spec)
    if not specs or not all(specs):
        raise ArenaError("No data was named. Give a file, a hub data set or a preset.")
    problems: list[Problem] = []
    for one in specs:
        problems += _read(str(one), columns, needs_answers)
        check_length("The data", len(problems))
    return _with_ids(problems)


def _read(spec: str, columns: Columns, needs_answers: bool) -> list[Problem]:
    if spec.startswith("preset:"):
        return read_preset(spec)
    if spec.startswith(gym.PREFIX):
        return gym.read_gym(spec)
    tables = [hub.read_hub(spec)] if is_on_hub(spec) else local_tables(spec, expected_names(columns))
    problems: list[Problem] = []
    for table in tables:
        check_length(spec, len(problems) + table.length)
        problems += to_problems(table, columns, needs_answers=needs_answers)
    if not problems:
        raise ArenaError(f"{spec} holds no problems.")
    return problems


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
