"""Rows from JSON. Every suffix takes every layout, since `datasets` writes JSON lines to `.json` files."""

import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import json_stream
from json_stream.base import StreamingJSONList, StreamingJSONObject

from verl_arena.data.columns import fold, usual_names
from verl_arena.data.table import Placed, within_limit
from verl_arena.data.text import UNLIMITED, read_lines
from verl_arena.errors import ArenaError

CHUNK = 2**16
_OBJECT_A_LINE = re.compile(r"\s*\{.*\} *\n\s*\{")
_WRAPPERS = ("data", "rows", "items", "records", "examples", "problems")


def json_rows(path: Path, known: Collection[str], limit: int = UNLIMITED) -> Iterator[Placed]:
    """Yield the rows of a file of at most `limit` characters. `known` are the folded names of columns."""
    opening = "".join(itertools.islice(read_lines(path, limit, CHUNK), 2))
    values = _in_lines(path, limit) if _OBJECT_A_LINE.match(opening) else _Document(path, limit).values(known)
    for place, row in values:
        if isinstance(row, dict):
            yield place, row
        elif row is not None:
            raise ArenaError(f'{path}, {place}: expected an object like {{"question": ...}}, not {row!r:.60}.')


def _in_lines(path: Path, limit: int) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(read_lines(path, limit), 1):
        try:
            yield f"line {number}", json.loads(line.strip() or "null")
        except (ValueError, RecursionError) as error:
            raise _invalid(path, number, getattr(error, "msg", str(error))) from None


class _Document:
    """JSON whose values may span lines. It is parsed as a stream, so reading ends at the first row too many."""

    def __init__(self, path: Path, limit: int) -> None:
        self._path, self._limit = path, limit
        self._line = 1
        """The line that the parser has reached."""
        self._began: int | None = None
        """The first line of the object that is being read."""
        self._unreadable: ArenaError | None = None

    def values(self, known: Collection[str]) -> Iterator[tuple[str, Any]]:
        """Yield the items of a list, the rows within the only object, or else each object."""
        try:
            documents = json_stream.load_many(self._pieces())
            first = next(documents, None)
            if isinstance(first, StreamingJSONList):
                yield from _numbered(map(json_stream.to_standard_types, first))
                if any(True for _ in documents):
                    raise ValueError("More follows the list's end")
                return
            objects = map(self._placed, itertools.chain([first], documents))
            opening = list(itertools.islice(objects, 2))
            only = opening[0][1] if len(opening) == 1 else None
            rows = _rows_within(only, known, str(self._path)) if isinstance(only, dict) else None
            yield from itertools.chain(opening, objects) if rows is None else _numbered(rows)
        except (ValueError, OSError) as error:
            # A row that is cut short is only noticed on a later line, so the line where it began comes first.
            began = self._began or self._line
            noticed = f", noticed on line {self._line}" if self._line > began else ""
            cause = re.sub(r" at index \d+$", "", str(error))
            raise self._unreadable or _invalid(self._path, began, cause + noticed) from None

    def _pieces(self) -> Iterator[str]:
        ended = 0
        try:
            for piece in read_lines(self._path, self._limit, CHUNK):
                self._line = ended + 1
                ended += piece.endswith("\n")
                yield piece
        except ArenaError as error:
            # The parser turns it into an OSError.
            self._unreadable = error
            raise

    def _placed(self, document: Any) -> tuple[str, Any]:
        self._began = began = self._line
        value = self._loaded(document, levels=2)
        self._began = None
        return f"line {began}", value

    def _loaded(self, value: Any, levels: int) -> Any:
        """Read a value whole. The row limit holds for its outer `levels`, since those may hold the rows."""
        if levels and isinstance(value, StreamingJSONObject):
            members = ((key, self._loaded(member, levels - 1)) for key, member in value.items())
            return dict(within_limit(str(self._path), members))
        if levels and isinstance(value, StreamingJSONList):
            return within_limit(str(self._path), map(json_stream.to_standard_types, value))
        return json_stream.to_standard_types(value)


def _numbered(rows: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"item {number}", row) for number, row in enumerate(rows, 1))


def _invalid(path: Path, line: int, cause: str) -> ArenaError:
    hint = " Write a backslash, as in \\sqrt, twice." if "escape" in cause else ""
    return ArenaError(f"{path}, line {line}: not valid JSON. {cause.removesuffix(' at')}.{hint}")


def _rows_within(document: dict[str, Any], known: Collection[str], name: str) -> list[Any] | None:
    """Return the rows of a file's only object, if it wraps a list or is in one of pandas' layouts.

    None means that the object is itself a row.
    """
    wrapped = _wrapped_lists(document, known)
    if len(wrapped) > 1:
        raise ArenaError(f"{name} has rows under {' and '.join(wrapped)}. Save each list in a file of its own.")
    if wrapped:
        (rows,) = wrapped.values()
        return rows
    values = list(document.values())
    by_column = any(fold(key) in known for key in document)
    if values and all(isinstance(value, dict) for value in values):
        if not by_column and any(fold(key) in known for key in values[0]):
            return values
        if all(value.keys() == values[0].keys() for value in values):
            return [{column: cells[index] for column, cells in document.items()} for index in values[0]]
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        is_chat = any(
            isinstance(item, dict) and {"role", "from"} & item.keys() for value in values for item in value[:1]
        )
        return None if is_chat else [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return None


def _wrapped_lists(document: dict[str, Any], known: Collection[str]) -> dict[str, list[Any]]:
    """Return the members that are lists of rows. A row has such lists too, as its tests or its examples."""
    own_names = {fold(key) for key in document if fold(key) in known}
    has_answer = len(own_names) > 1 and own_names & usual_names("answer")
    if has_answer or own_names & {"question", "problem"}:
        return {}
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    if (names := lists.get("columns")) and all(isinstance(row, list) for row in lists.get("data", [None])):
        return {"data": [dict(zip(names, row, strict=False)) for row in lists["data"]]}
    if not own_names and (usual := {key: lists[key] for key in _WRAPPERS if key in lists}):
        return usual
    return {
        key: rows
        for key, rows in lists.items()
        if fold(key) not in known and _known_in_first(rows, known) >= max(1, len(own_names))
    }


def _known_in_first(rows: list[Any], known: Collection[str]) -> int:
    first = next((row for row in rows if row), None)
    return sum(fold(key) in known for key in first) if isinstance(first, dict) else 0
