"""Tables from CSV and TSV text, as spreadsheets and people write it."""

import csv
import io
import json
import re
from typing import Any

from verl_arena.data.columns import expected_names, fold
from verl_arena.data.table import MAX_BYTES, Row, Table, check_length
from verl_arena.errors import ArenaError
from verl_arena.settings import Columns

SEPARATORS = ",\t;|"
HEADER_WITHIN = 20


def read_delimited(name: str, text: str, columns: Columns) -> Table:
    # The module's own limit of 128 KiB a field is less than a code problem's tests.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    lines = list(io.StringIO(text))
    if not text.strip():
        return Table(name, [], [])
    start, separator = _find_header(lines, expected_names(columns))
    (_, header), *records = _records(name, lines, start, separator)
    names = [cell for cell in header if cell]
    if repeated := [cell for cell in names if names.count(cell) > 1]:
        raise ArenaError(f"{name}, line {start + 1}: two columns are named {repeated[0]!r}. Rename one.")
    check_length(name, len(records))
    # Files joined end to end repeat their header.
    rows = ((f"line {n}", _row(f"{name}, line {n}", header, cells)) for n, cells in records if cells != header)
    return Table(name, names, rows, decimal_comma=separator == ";")


def _find_header(lines: list[str], expected: set[str]) -> tuple[int, str]:
    """The line and separator that give the most known column names; failing that, the first line's widest split."""
    candidates = []
    for index, line in enumerate(lines[:HEADER_WITHIN]):
        for separator in SEPARATORS:
            cells = [cell for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if cell]
            known = sum(fold(cell) in expected for cell in cells)
            if line.strip() and not line.lower().startswith("sep="):
                candidates.append(((min(known, 2), -index, len(cells)), index, separator))
    return max(candidates, key=lambda candidate: candidate[0], default=((), 0, ","))[1:]


def _records(name: str, lines: list[str], start: int, separator: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    records = []
    line = start + 1
    try:
        for cells in reader:
            records.append((line, [cell.strip() for cell in cells]))
            line = start + reader.line_num + 1
    except csv.Error as error:
        # Many TSV files use no quoting, so a cell may begin with a quotation mark that is only text.
        plain = [(n, row.split("\t")) for n, row in enumerate(lines[start:], start + 1) if row.strip()]
        if separator == "\t" and all(len(cells) == len(plain[0][1]) for _, cells in plain):
            return [(n, [cell.strip() for cell in cells]) for n, cells in plain]
        raise ArenaError(
            f'{name}, line {line}: broken quoting ({error}). Close the cell with ", and write a " inside it as "".'
        ) from None
    return records


def _row(where: str, header: list[str], cells: list[str]) -> Row:
    width = max((i for i, name in enumerate(header, 1) if name), default=0)
    if any(cells[width:]):
        raise ArenaError(
            f"{where}: {len(cells)} cells under {width} column names. Quote any cell that holds the separator."
        )
    return {name: _value(cell) for name, cell in zip(header, cells, strict=False) if name}


def _value(cell: str) -> Any:
    """Only JSON objects and lists of texts or objects are decoded: `025`, `[1, 2]` and `{}` are maths."""
    if re.match(r'\{\s*"|\[\s*["{]', cell):
        try:
            return json.loads(cell)
        except ValueError:
            pass
    return cell
