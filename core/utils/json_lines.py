"""JSON lines files that a reader never sees half written. A file whose name ends in `.gz` is compressed."""

import gzip
import itertools
import json
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from verl_arena.utils.files import written_aside
from verl_arena.utils.notices import notice

_GZIP_LEVEL = 4
"""On long episodes, higher levels take twice as long or more, and save under a tenth."""
_MOST_COMPRESSION = 100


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
    with gzip.open(path) if is_compressed(path) else path.open("rb") as file:
        end = file.seek(start)
        for number in itertools.count(1):
            try:
                content = file.readline()
            except (EOFError, zlib.error, gzip.BadGzipFile):
                notice(f"{path} is cut short or damaged, and is left out from line {number} on.")
                return
            if not content:
                return
            end += len(content)
            whole = finished or content.endswith(b"\n")
            if whole and content.decode("utf-8-sig", errors="replace").strip():
                yield Line(number, end, content)


def is_compressed(path: Path) -> bool:
    return path.suffix == ".gz"


def compressed(content: bytes) -> bytes:
    """Compress with gzip. Equal contents give equal bytes."""
    return gzip.compress(content, _GZIP_LEVEL, mtime=0)


def text_size(path: Path) -> int:
    """Estimate a file's size in bytes before compression, which gzip records at its end."""
    size = path.stat().st_size
    if not is_compressed(path):
        return size
    with path.open("rb") as file:
        file.seek(max(0, size - 4))
        recorded = int.from_bytes(file.read(), "little")
    # A file that is cut short ends in other bytes.
    return min(max(size, recorded), _MOST_COMPRESSION * size)


def read_lines(path: Path) -> list[dict[str, Any]]:
    """Return the rows of a JSON Lines file, such as one that `write_lines` wrote."""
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
    """Atomically replace a JSON Lines file with these rows, creating its folder if needed."""
    with written_aside(path) as aside, aside.open("wb") as file:
        lines = (as_line(row).encode() for row in rows)
        if not is_compressed(path):
            file.writelines(lines)
            return
        with gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) as packed:
            packed.writelines(lines)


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
