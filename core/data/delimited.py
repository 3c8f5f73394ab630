"""Tables from CSV and TSV text, as spreadsheets and people write it."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from verl_arena.data.grid import HEADER_WITHIN, Record, header_rank, under_header
from verl_arena.data.table import Table, within_limit
from verl_arena.data.text import read_lines
from verl_arena.errors import ArenaError
from verl_arena.utils.notices import notice

SEPARATORS = ",\t;|"


class _BrokenQuoting(ArenaError):
    def __init__(self, where: str, cause: object) -> None:
        super().__init__(f'{where}: broken quoting ({cause}). Close the cell with ", and write a " inside it as "".')


def read_delimited(path: Path, known: Collection[str], limit: int) -> Table:
    """Read a file of at most `limit` characters. `known` are the folded names of columns."""
    # The module's own limit of 128 KiB a field is less than a code problem's tests.
    csv.field_size_limit(max(csv.field_size_limit(), limit))
    start, separator = _find_header(read_lines(path, limit), known)
    try:
        return under_header(str(path), _records(path, limit, start, separator, csv.QUOTE_MINIMAL), separator)
    except _BrokenQuoting:
        if separator != "\t":
            raise
        # TSV's own standard has no quoting, so a cell may begin with a quotation mark that is only text.
        records = within_limit(str(path), _records(path, limit, start, separator, csv.QUOTE_NONE))
        if len({len(cells) for _, cells in records}) > 1:
            raise
        return under_header(str(path), iter(records), separator)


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
    place = f"line {start + 1}"
    try:
        for cells in reader:
            _check_for_swallowed_rows(f"{path}, {place}", cells, separator)
            if "".join(cells).strip():
                yield place, [cell.strip() for cell in cells]
            place = f"line {start + reader.line_num + 1}"
    except csv.Error as error:
        raise _BrokenQuoting(f"{path}, {place}", error) from None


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
