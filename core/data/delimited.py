"""Tables from CSV and TSV text, as spreadsheets and people write it."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from verl_arena.data.columns import HEADER_WITHIN, check_header, header_rank
from verl_arena.data.table import Placed, Table, within_limit
from verl_arena.data.text import read_lines
from verl_arena.errors import ArenaError
from verl_arena.utils.notices import notice

SEPARATORS = ",\t;|"

Record = tuple[int, list[str]]
"""The line on which a row begins, and its cells."""


class _BrokenQuoting(ArenaError):
    def __init__(self, where: str, cause: object) -> None:
        super().__init__(f'{where}: broken quoting ({cause}). Close the cell with ", and write a " inside it as "".')


def read_delimited(path: Path, known: Collection[str], limit: int) -> Table:
    """Read a file of at most `limit` characters. `known` are the folded names of columns."""
    # The module's own limit of 128 KiB a field is less than a code problem's tests.
    csv.field_size_limit(max(csv.field_size_limit(), limit))
    start, separator = _find_header(read_lines(path, limit), known)
    try:
        return _table(str(path), _records(path, limit, start, separator, csv.QUOTE_MINIMAL), separator)
    except _BrokenQuoting:
        if separator != "\t":
            raise
        # TSV's own standard has no quoting, so a cell may begin with a quotation mark that is only text.
        records = within_limit(str(path), _records(path, limit, start, separator, csv.QUOTE_NONE))
        if len({len(cells) for _, cells in records}) > 1:
            raise
        return _table(str(path), iter(records), separator)


def _find_header(lines: Iterator[str], known: Collection[str]) -> tuple[int, str]:
    """Return the line and separator that give the most known names, or else the first line's widest split."""
    ranks = {}
    for index, line in enumerate(itertools.islice(lines, HEADER_WITHIN)):
        if line.strip() and not line.lower().startswith("sep="):
            for separator in SEPARATORS:
                (cells,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
                ranks[index, separator] = header_rank(index, cells, known)
    return max(ranks, key=ranks.__getitem__, default=(0, ","))


def _records(path: Path, limit: int, start: int, separator: str, quoting: Any) -> Iterator[Record]:
    """Yield the rows that are not empty, from the header on."""
    lines = itertools.islice(read_lines(path, limit), start, None)
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            _check_for_swallowed_rows(f"{path}, line {line}", cells, separator)
            if "".join(cells).strip():
                yield line, [cell.strip() for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise _BrokenQuoting(f"{path}, line {line}", error) from None


def _check_for_swallowed_rows(where: str, cells: list[str], separator: str) -> None:
    """Catch a quote that is left open. It runs on to any later one, and takes the rows between for its text."""
    text = separator.join(cells)
    lines = list(filter(str.strip, text.split("\n")))
    look_like_rows = {line.count(separator) for line in lines} == {len(cells) - 1}
    if len(lines) < 2 or len(cells) < 2 or f"{separator} " in text or not look_like_rows:
        return
    cause = f"its cell runs over {len(lines)} lines, each of which looks like a row"
    if separator == "\t" or re.search(rf"[^\W\d]\W?{re.escape(separator)}-?[\d.]*\d$", lines[0]):
        raise _BrokenQuoting(where, cause)
    notice(f"{where}: {cause}. Check that its quotes are closed.")


def _table(name: str, records: Iterator[Record], separator: str) -> Table:
    line, header = next(records, (1, []))
    check_header(f"{name}, line {line}", header)
    # Files joined end to end repeat their header.
    rows = within_limit(name, (record for record in records if record[1] != header))
    _refuse_stray_separators(name, header, rows)
    placed: list[Placed] = [
        (f"line {line}", {column: cell for column, cell in zip(header, cells, strict=False) if column})
        for line, cells in rows
    ]
    return Table(name, list(filter(None, header)), placed, separator)


def _refuse_stray_separators(name: str, header: list[str], rows: list[Record]) -> None:
    width = max((place for place, column in enumerate(header, 1) if column), default=0)
    # Beyond two columns, a stray separator can move a cell into one that is empty in other rows.
    must_fit = len(header) > 2 and any(len(cells) == len(header) for _, cells in rows)
    for line, cells in rows:
        if any(cells[width:]) or (must_fit and len(cells) > len(header)):
            raise ArenaError(
                f"{name}, line {line}: {len(cells)} cells under {width} column names. "
                "Quote any cell that holds the separator."
            )
