"""Tables from Excel workbooks."""

import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from verl_arena.data.columns import HEADER_WITHIN, check_header, header_rank
from verl_arena.data.table import Table, within_limit
from verl_arena.errors import ArenaError, explained


def read_workbook(path: Path, sheet: str | None, known: Collection[str]) -> Table:
    """Read the named sheet, or else the one that has known names of columns."""
    import openpyxl

    with explained(f"Cannot read {path} as an Excel workbook"), warnings.catch_warnings(), path.open("rb") as file:
        warnings.simplefilter("ignore")  # Of styles and extensions, which are not read.
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        return _table(str(path), _chosen(path, book, sheet, known), known)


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


def _table(name: str, sheet: Any, known: Collection[str]) -> Table:
    _, start = _header_of(sheet, known)
    lines = enumerate(sheet.iter_rows(min_row=start, values_only=True), start)
    header = ["" if cell is None else str(cell).strip() for cell in next(lines, (0, ()))[1]]
    check_header(f"{name}, row {start}", header)
    filled = _with_merged_cells(lines, _merged_ranges(sheet))
    rows = (
        (f"row {number}", {column: _value(cell) for column, cell in zip(header, cells, strict=False) if column})
        for number, cells in filled
        if cells != header
    )
    return Table(name, list(filter(None, header)), within_limit(name, rows), separator="")


def _merged_ranges(sheet: Any) -> list[tuple[int, int, int, int]]:
    """Return each one's left, top, right and bottom. openpyxl does not read them of a sheet that it streams."""
    from openpyxl.utils import range_boundaries

    ranges = []
    with sheet._get_source() as source:
        for _, element in ElementTree.iterparse(source):
            if element.tag.endswith("}mergeCell"):
                ranges.append(range_boundaries(element.get("ref")))
            element.clear()
    return ranges


def _with_merged_cells(
    lines: Iterator[tuple[int, tuple[Any, ...]]], ranges: list[tuple[int, int, int, int]]
) -> Iterator[tuple[int, list[Any]]]:
    """Yield the rows that are not empty. A cell that is merged down, such as a passage, counts in each of its rows."""
    bottoms: dict[int, dict[int, int]] = {}
    for left, top, _, bottom in ranges:
        bottoms.setdefault(top, {})[left - 1] = bottom
    carried: dict[int, tuple[int, Any]] = {}
    for number, own in lines:
        if all(cell is None for cell in own):
            continue
        cells = dict(enumerate(own))
        cells |= {column: value for column, (bottom, value) in carried.items() if number <= bottom}
        carried |= {column: (bottom, cells.get(column)) for column, bottom in bottoms.get(number, {}).items()}
        yield number, [cells.get(column) for column in range(max(cells) + 1)]


def _value(cell: Any) -> Any:
    return cell.strip() if isinstance(cell, str) else cell
