"""Tables from rows of cells under a header, as delimited text and spreadsheets hold them."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from verl_arena.data.columns import fold
from verl_arena.data.table import Table, within_limit
from verl_arena.errors import ArenaError

HEADER_WITHIN = 20
"""How many rows may be searched for the header, below a title or notes."""

Record = tuple[str, list[Any]]
"""A row's place, such as "line 3", and its cells."""


def header_rank(index: int, cells: Sequence[object], known: Collection[str]) -> tuple[int, int, int]:
    """Rank a row as the header: by its known names up to two, then by how early it is, then by its width."""
    names = [fold(str(cell)) for cell in cells if cell]
    return min(2, sum(name in known for name in names)), -index, len(names)


def under_header(name: str, records: Iterator[Record], separator: str) -> Table:
    """Return the table whose header is the first record. A spreadsheet has an empty separator."""
    place, first = next(records, ("", []))
    header = ["" if cell is None else str(cell) for cell in first]
    columns = Counter(filter(None, header))
    for column, count in columns.items():
        if count > 1:
            raise ArenaError(f"{name}, {place}: two columns are named {column!r}. Rename one.")
    # Files joined end to end repeat their header.
    rows = within_limit(name, (record for record in records if record[1] != first))
    if separator:
        _refuse_stray_separators(name, header, rows)
    placed = [
        (place, {column: cell for column, cell in zip(header, cells, strict=False) if column}) for place, cells in rows
    ]
    return Table(name, list(columns), placed, separator)


def _refuse_stray_separators(name: str, header: list[str], rows: list[Record]) -> None:
    width = max((position for position, column in enumerate(header, 1) if column), default=0)
    # Beyond two columns, a stray separator can move a cell into one that is empty in other rows.
    must_fit = len(header) > 2 and any(len(cells) == len(header) for _, cells in rows)
    for place, cells in rows:
        if any(cells[width:]) or (must_fit and len(cells) > len(header)):
            raise ArenaError(
                f"{name}, {place}: {len(cells)} cells under {width} column names. "
                "Quote any cell that holds the separator."
            )
