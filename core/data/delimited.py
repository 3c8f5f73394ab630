"""Tables from CSV and TSV text, as spreadsheets and people write it."""

import csv
import itertools
import re
from collections.abc import Callable, Collection, Iterator

from verl_arena.data.columns import check_header, fold
from verl_arena.data.table import MAX_BYTES, Placed, Table, within_limit
from verl_arena.errors import ArenaError
from verl_arena.utils.notices import notice

SEPARATORS = ",\t;|"
HEADER_WITHIN = 20

Record = tuple[int, list[str]]
"""The line on which a row begins, and its cells."""


class _BrokenQuoting(ArenaError):
    def __init__(self, where: str, cause: object) -> None:
        super().__init__(f'{where}: broken quoting ({cause}). Close the cell with ", and write a " inside it as "".')


def read_delimited(name: str, lines: Callable[[], Iterator[str]], known: Collection[str]) -> Table:
    """`lines` begins the file anew. `known` are folded names of columns."""
    # The module's own limit of 128 KiB a field is less than a code problem's tests.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    head = list(itertools.islice(lines(), HEADER_WITHIN))
    start, separator = _find_header(head, known)
    try:
        return _table(name, _quoted(name, itertools.islice(lines(), start, None), start, separator), separator)
    except _BrokenQuoting as fault:
        if separator != "\t":
            raise
        # Many TSV files use no quoting, so a cell may begin with a quotation mark that is only text.
        return _table(name, _unquoted(itertools.islice(lines(), start, None), start, fault), separator)


def _find_header(head: list[str], known: Collection[str]) -> tuple[int, str]:
    """The line and separator that give the most known column names; failing that, the first line's widest split."""
    candidates = []
    for index, line in enumerate(head):
        for separator in SEPARATORS:
            cells = [cell for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if cell]
            count = sum(fold(cell) in known for cell in cells)
            if line.strip() and not line.lower().startswith("sep="):
                candidates.append(((min(count, 2), -index, len(cells)), index, separator))
    return max(candidates, key=lambda candidate: candidate[0], default=((), 0, ","))[1:]


def _quoted(name: str, lines: Iterator[str], start: int, separator: str) -> Iterator[Record]:
    held: list[str] = []

    def holding() -> Iterator[str]:
        for text in lines:
            held.append(text)
            yield text

    line = start + 1
    try:
        for cells in csv.reader(holding(), delimiter=separator, skipinitialspace=True, strict=True):
            if len(held) > 1:
                _check_for_swallowed_rows(f"{name}, line {line}", held, len(cells), separator)
            yield line, [cell.strip() for cell in cells]
            line += len(held)
            held.clear()
    except csv.Error as error:
        raise _BrokenQuoting(f"{name}, line {line}", error) from None


def _check_for_swallowed_rows(where: str, lines: list[str], width: int, separator: str) -> None:
    """A quote that is left open runs on to any later one, and takes the rows between for its cell's text."""
    filled = [line.rstrip("\n") for line in lines if line.strip()]
    is_tight = not any(f"{separator} " in line for line in filled)
    if width < 2 or not is_tight or any(line.count(separator) != width - 1 for line in filled):
        return
    cause = f"its cell runs over {len(lines)} lines, each of which looks like a row"
    if separator == "\t" or re.search(rf"[^\W\d]\W?{re.escape(separator)}-?[\d.]*\d$", filled[0]):
        raise _BrokenQuoting(where, cause)
    notice(f"{where}: {cause}. Check that its quotes are closed.")


def _unquoted(lines: Iterator[str], start: int, fault: ArenaError) -> Iterator[Record]:
    width = None
    for number, line in enumerate(lines, start + 1):
        if line.strip():
            cells = [cell.strip() for cell in line.split("\t")]
            width = width or len(cells)
            if len(cells) != width:
                raise fault
            yield number, cells


def _table(name: str, records: Iterator[Record], separator: str) -> Table:
    line, header = next(records, (1, []))
    check_header(f"{name}, line {line}", header)
    return Table(name, list(filter(None, header)), within_limit(name, _rows(name, header, records)), separator)


def _rows(name: str, header: list[str], records: Iterator[Record]) -> Iterator[Placed]:
    width = max((place for place, column in enumerate(header, 1) if column), default=0)
    first_long: Record | None = None
    has_exact = False
    for line, cells in records:
        # Files joined end to end repeat their header.
        if cells == header or not any(cells):
            continue
        # Beyond two columns, a stray separator can move a cell into one that is empty in other rows.
        if len(cells) > len(header) > 2:
            first_long = first_long or (line, cells)
        has_exact = has_exact or len(cells) == len(header)
        faulty = (line, cells) if any(cells[width:]) else has_exact and first_long
        if faulty:
            raise ArenaError(
                f"{name}, line {faulty[0]}: {len(faulty[1])} cells under {width} column names. "
                "Quote any cell that holds the separator."
            )
        yield f"line {line}", {column: cell for column, cell in zip(header, cells, strict=False) if column}
