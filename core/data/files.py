"""Tables from files. Text formats use the standard library, because Arrow would turn a gold of "025" into 25."""

import codecs
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from verl_arena.data.delimited import read_delimited
from verl_arena.data.table import MAX_BYTES, Row, Table, check_length
from verl_arena.errors import ArenaError
from verl_arena.settings import Columns

PARQUET = (".parquet", ".pq")
JSON = (".json", ".jsonl", ".ndjson")
DELIMITED = (".csv", ".tsv", ".tab", ".txt")
SUFFIXES = (*PARQUET, *JSON, *DELIMITED)

_SPACE = re.compile(r"\s*")


def read_file(path: Path, columns: Columns) -> Table:
    suffix = path.suffix.lower()
    if not path.exists():
        raise ArenaError(f"No such file: {path.absolute()}")
    if path.is_dir() or suffix not in SUFFIXES:
        raise ArenaError(f"{path} is not a data file. Name a file that ends in one of: {', '.join(SUFFIXES)}.")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ArenaError(f"{path} has {size:,} bytes, over the limit of {MAX_BYTES:,}. Use a sample of it.")
    if suffix in PARQUET:
        table, length = read_parquet(path)
        check_length(str(path), length)
        return table
    text = read_text(path)
    return _json(str(path), text) if suffix in JSON else read_delimited(str(path), text, columns)


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ArenaError(f"Cannot read {path}: {error.strerror}.") from None
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        # Guessing a legacy code page would silently change symbols in a problem.
        line = data.count(b"\n", 0, error.start) + 1
        raise ArenaError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
    if "\0" in text:
        raise ArenaError(f"{path} is not UTF-8 text: it holds zero bytes. Save the file as UTF-8.")
    # Files joined with `cat` keep a byte order mark at the start of each part.
    return re.sub(r"(?:\r\n?|\n)\ufeff?", "\n", text)


def read_parquet(path: Path) -> tuple[Table, int]:
    """The rows as a stream, and their number."""
    import pyarrow
    import pyarrow.parquet

    def rows() -> Iterator[Row]:
        try:
            for batch in file.iter_batches(1024):
                yield from batch.to_pylist()
        except (OSError, pyarrow.ArrowException) as error:
            raise ArenaError(f"Cannot read {path} as parquet: {error}") from None

    try:
        file = pyarrow.parquet.ParquetFile(path)
    except (OSError, pyarrow.ArrowException) as error:
        raise ArenaError(f"Cannot read {path} as parquet: {error}") from None
    placed = ((f"row {i}", row) for i, row in enumerate(rows(), 1))
    return Table(str(path), file.schema_arrow.names, placed), file.metadata.num_rows


def _json(name: str, text: str) -> Table:
    """Both suffixes take both layouts, since `datasets` writes JSON lines to `.json` files."""
    rows = list(_json_values(name, text))
    if len(rows) == 1 and (items := _items(rows[0][1])) is not None:
        rows = [(f"item {i}", item) for i, item in enumerate(items, 1)]
    rows = [(place, row) for place, row in rows if row is not None]
    check_length(name, len(rows))
    for place, row in rows:
        if not isinstance(row, dict):
            raise ArenaError(f'{name}, {place}: expected an object like {{"question": ...}}, not {row!r:.60}.')
    return Table(name, list(dict.fromkeys(key for _, row in rows for key in row)), rows)


def _json_values(name: str, text: str) -> Iterator[tuple[str, Any]]:
    decoder = json.JSONDecoder()
    start = end = 0
    line = 1
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A row that is cut short is only noticed on the line after it, so name the line where it began.
            where = error.lineno if text[start] == "[" else line
            raise ArenaError(f"{name}, line {where}: not valid JSON. {error}.") from None
        yield f"line {line}", value


def _items(document: Any) -> list[Any] | None:
    """The rows of a document that is a list, or wraps one as in {"data": [...]}. None if it is itself a row."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    lists = [document[key] for key in ("data", "rows", "items", "records", "examples", "problems") if key in document]
    return lists[0] if len(lists) == 1 and isinstance(lists[0], list) else None
