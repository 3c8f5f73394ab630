"""Tables from Excel workbooks."""

import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from verl_arena.data.grid import HEADER_WITHIN, Record, header_rank, under_header
from verl_arena.data.table import Table
from verl_arena.errors import ArenaError, explained


def read_workbook(path: Path, sheet: str | None, known: Collection[str]) -> Table:
    """Read the named sheet, or else the one that has known names of columns."""
    import openpyxl

    with explained(f"Cannot read {path} as an Excel workbook"), warnings.catch_warnings(), path.open("rb") as file:
        warnings.simplefilter("ignore")  # Of styles and extensions, which are not read.
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        return under_header(str(path), _records(_chosen(path, book, sheet, known), known), separator="")


def _chosen(path: Path, book: Any, name: str | None, known: Collection[str]) -> Any:
    sheets = book.worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # Some writers state a wrong size, at which the reading would stop.
    if name:
        found = [sheet for sheet in sheets if sheet.title == name]
    else:
        found = [sheet for sheet in sheets if _header_of(sheet, known)[0]] or sheets[:1]
    if len(found) != 1:
        titles = ", ".join(sheet.title for sheet in found or sheets)
        raise ArenaError(f"{path} has the sheets {titles}. Name one, as in {path.name}@{(found or sheets)[0].title}.")
    return found[0]


def _header_of(sheet: Any, known: Collection[str]) -> tuple[int, int]:
    """Return how many known names the likeliest row has, up to two, and its number."""
    rows = enumerate(sheet.iter_rows(max_row=HEADER_WITHIN, values_only=True), 1)
    count, earliness, _ = max((header_rank(number, cells, known) for number, cells in rows), default=(0, -1, 0))
    return count, -earliness


def _records(sheet: Any, known: Collection[str]) -> Iterator[Record]:
    """Yield the rows that are not empty, from the header on. A cell that is merged down counts in each of its rows."""
    _, start = _header_of(sheet, known)
    bottoms = _merged_down(sheet)
    carried: dict[int, tuple[int, Any]] = {}
    for number, values in enumerate(sheet.iter_rows(min_row=start, values_only=True), start):
        if all(value is None for value in values):
            continue
        cells = [value.strip() if isinstance(value, str) else value for value in values]
        for column, (bottom, value) in carried.items():
            if number <= bottom:
                cells += [None] * (column + 1 - len(cells))
                cells[column] = value
        for column, value in enumerate(cells):
            if (number, column) in bottoms:
                carried[column] = bottoms[number, column], value
        yield f"row {number}", cells


def _merged_down(sheet: Any) -> dict[tuple[int, int], int]:
    """Return each merged range's last row, by its first cell. openpyxl omits them from a sheet that it streams."""
    from openpyxl.utils import range_boundaries

    bottoms = {}
    with sheet._get_source() as source:
        for _, element in ElementTree.iterparse(source):
            if element.tag.endswith("}mergeCell"):
                left, top, _, bottom = range_boundaries(element.get("ref"))
                bottoms[top, left - 1] = bottom
            element.clear()
    return bottoms
