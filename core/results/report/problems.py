"""What a page shows of a problem beyond its log lines: a long ground truth and long `extra_info`, from `problems/`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils.json_lines import readable_rows

MAX_CHARACTERS = 2000
"""Of one value. A longer one loses its middle, and says so."""
_MAX_IN_A_FILE = 2**22

Row = Mapping[str, Any]


def stored_problems(run: RunFolder, split: str) -> Iterator[Row]:
    path = run.problems_file(split)
    return readable_rows(path, "id") if path.is_file() else iter(())


def details_of(problem: Row, most: int = MAX_CHARACTERS) -> dict[str, str]:
    """Return the ground truth and `extra_info` as texts, where the problem has them."""
    values = {"answer": problem.get("answer"), "extra": problem.get("extra") or None}
    return {name: _shortened(value, most) for name, value in values.items() if value is not None}


def problems_beyond_logs(run: RunFolder, logged: Sequence[tuple[str, Row]]) -> list[list[Any]]:
    """Return [split, id, details] for each of these logged problems of which the run stores more than the log does."""
    in_logs = {(split, problem["id"]): problem for split, problem in logged}
    longer = [
        (split, stored)
        for split in ("train", "val")
        for stored in stored_problems(run, split)
        if (split, stored["id"]) in in_logs and details_of(stored) != details_of(in_logs[split, stored["id"]])
    ]
    most = min(MAX_CHARACTERS, _MAX_IN_A_FILE // max(1, 2 * len(longer)))
    return [[split, stored["id"], details_of(stored, most)] for split, stored in longer]


def _shortened(value: Any, most: int) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters are left out here]\n{text[len(text) - half :]}"
