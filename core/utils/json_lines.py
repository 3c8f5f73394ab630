"""JSON lines files that a reader never sees half written."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from verl_arena.utils.files import written_aside
from verl_arena.utils.notices import notice


class Line(NamedTuple):
    number: int
    """From 1, where the reading began."""
    end: int
    """The offset in the file at which the next line begins."""
    content: bytes

    def parse(self) -> Any:
        return json.loads(self.content.decode("utf-8-sig"))

    def row_with(self, key: str) -> dict[str, Any] | None:
        """None if the line is damaged."""
        try:
            row = self.parse()
        except ValueError:
            return None
        return row if isinstance(row, dict) and key in row else None


def scan_lines(path: Path, start: int = 0, finished: bool = False) -> Iterator[Line]:
    """The lines that hold something, from an offset on.

    A last line without its newline was cut off or is still being written, unless the file is known to be `finished`.
    """
    with path.open("rb") as file:
        end = file.seek(start)
        for number, content in enumerate(file, 1):
            end += len(content)
            whole = finished or content.endswith(b"\n")
            if whole and content.decode("utf-8-sig", errors="replace").strip():
                yield Line(number, end, content)


def read_lines(path: Path) -> list[dict[str, Any]]:
    """The rows of a file that `write_lines` or `append_line` wrote."""
    return [line.parse() for line in scan_lines(path)]


def read_uncut(path: Path) -> list[dict[str, Any]]:
    """Return the rows of a file that `write_lines` wrote. One that is cut within a line raises a ValueError."""
    return [line.parse() for line in scan_lines(path, finished=True)]


def readable_rows(path: Path, key: str, finished: bool = False) -> Iterator[dict[str, Any]]:
    """Of a log whose rows all have this key. Damaged lines are left out, with a notice."""
    damaged = []
    for line in scan_lines(path, finished=finished):
        if row := line.row_with(key):
            yield row
        else:
            damaged.append(line.number)
    notice_damage(path, damaged)


def notice_damage(path: Path, lines: Sequence[int]) -> None:
    if lines:
        more = f", and so are {len(lines) - 1} more" if len(lines) > 1 else ""
        notice(f"{path}, line {lines[0]} is damaged and is left out{more}.")


def append_line(path: Path, row: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write(as_line(row))


def write_lines(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Replace the file with these rows, or leave it as it was. Its folder is made if need be."""
    with written_aside(path) as aside, aside.open("w", encoding="utf-8") as file:
        for row in rows:
            file.write(as_line(row))


def as_line(row: Mapping[str, Any]) -> str:
    return json.dumps(_finite(row), default=str) + "\n"


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
