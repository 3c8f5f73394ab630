"""What every reader returns, and how large it may be."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from verl_arena.errors import ArenaError

T = TypeVar("T")
Row = dict[str, Any]
Placed = tuple[str, Row]
"""A row after its place, such as "line 3"."""

# Problems are held in memory.
MAX_ROWS = 2_000_000
MAX_BYTES = 2**30


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    rows: Iterable[Placed]
    separator: str | None = None
    """Of a file whose cells are all text. A spreadsheet has an empty one."""
    length: int = 0
    """The number of rows, where they come as a stream and the file states it."""


def check_length(name: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise ArenaError(f"{name} has {rows:,} rows, over the limit of {MAX_ROWS:,}. Use a sample of it.")


def within_limit(name: str, rows: Iterable[T]) -> list[T]:
    """Return the rows as a list, reading no further than the first row too many."""
    kept = list(itertools.islice(rows, MAX_ROWS + 1))
    if len(kept) > MAX_ROWS:
        raise ArenaError(f"{name} has too many rows, over the limit of {MAX_ROWS:,}. Use a sample of it.")
    return kept
