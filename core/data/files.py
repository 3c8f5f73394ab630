"""Tables from files. Arrow reads no text format, because it would turn a gold of "025" into 25."""

from collections.abc import Collection, Iterable
from pathlib import Path

from verl_arena.data.arrow import read_arrow, read_parquet
from verl_arena.data.columns import fold
from verl_arena.data.delimited import read_delimited
from verl_arena.data.json_rows import json_rows
from verl_arena.data.spreadsheet import read_workbook
from verl_arena.data.table import MAX_BYTES, Placed, Table, check_length, within_limit
from verl_arena.data.text import COMPRESSED, format_of
from verl_arena.errors import ArenaError

PARQUET = (".parquet", ".pq")
ARROW = (".arrow", ".arrows", ".feather", ".ipc")
JSON = (".json", ".jsonl", ".ndjson")
DELIMITED = (".csv", ".tsv", ".tab", ".txt")
WORKBOOKS = (".xlsx", ".xlsm")
SUFFIXES = (*PARQUET, *ARROW, *JSON, *DELIMITED, *WORKBOOKS)
_COLUMNAR = dict.fromkeys(PARQUET, read_parquet) | dict.fromkeys(ARROW, read_arrow)


def is_data_file(path: Path) -> bool:
    """Tell by its name whether a file is in a format that we read."""
    return format_of(path) in ((*JSON, *DELIMITED) if path.suffix in COMPRESSED else SUFFIXES)


def read_file(path: Path, known: Collection[str], sheet: str | None = None) -> Table:
    """Read a data file. `known` are the folded names by which a header is told from a title above it."""
    if not is_data_file(path):
        raise ArenaError(
            f"{path} is not a data file. Name one that ends in {', '.join(SUFFIXES)}. "
            f"Text may be compressed as {', '.join(COMPRESSED)}."
        )
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ArenaError(f"{path} has {size:,} bytes, over the limit of {MAX_BYTES:,}. Use a sample of it.")
    name, kind = str(path), format_of(path)
    if kind in WORKBOOKS:
        return read_workbook(path, sheet, known)
    if sheet:
        raise ArenaError(f"{path}@{sheet}: only a folder has splits, and only a workbook has sheets.")
    if kind in _COLUMNAR:
        table = _COLUMNAR[kind](path)
        check_length(name, table.length)
        return table
    if kind in DELIMITED:
        return read_delimited(path, known, MAX_BYTES)
    rows = within_limit(name, json_rows(path, known, MAX_BYTES))
    return Table(name, _keys_of(rows), rows)


def _keys_of(rows: list[Placed]) -> list[str]:
    """Return the keys of all rows. One that is only spelt differently from row to row counts once."""
    columns: list[str] = []
    seen: set[str] = set()
    for keys in dict.fromkeys(tuple(row) for _, row in rows):
        new = [key for key in keys if fold(key) not in seen]
        columns += new
        seen.update(map(fold, new))
    return columns


def stream_rows(path: Path, known: Collection[str]) -> Iterable[Placed]:
    """Return a file's rows. Parquet, Arrow, JSON lines and a JSON list come as a stream, and may be of any size."""
    if format_of(path) in _COLUMNAR:
        return _COLUMNAR[format_of(path)](path).rows
    if format_of(path) in JSON:
        return json_rows(path, known)
    return read_file(path, known).rows
