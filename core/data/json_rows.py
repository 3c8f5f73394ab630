"""Rows from JSON. Every suffix takes every layout, since `datasets` writes JSON lines to `.json` files."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from verl_arena.data.columns import fold, usual_names
from verl_arena.data.table import Placed, within_limit
from verl_arena.errors import ArenaError

CHUNK = 2**16
_SPACE = re.compile(r"\s+")
_WRAPPERS = ("data", "rows", "items", "records", "examples", "problems")


def json_rows(name: str, pieces: Iterator[str], known: Collection[str], limited: bool = False) -> Iterator[Placed]:
    """Lines of objects and a list of them come as a stream. `known` are folded names of columns.

    Rows inside one object cannot, so if `limited` that object is refused at its first row too many.
    """
    reader = _Reader(name, pieces)
    values = _listed(reader) if reader.peek() == "[" else _in_lines(reader, known, limited)
    for place, row in values:
        if isinstance(row, dict):
            yield place, row
        elif row is not None:
            raise ArenaError(f'{name}, {place}: expected an object like {{"question": ...}}, not {row!r:.60}.')


class _Reader:
    """JSON values, one at a time, from text that arrives in pieces."""

    def __init__(self, name: str, pieces: Iterator[str]) -> None:
        self.name = name
        self.line = 1
        self.began: int | None = None
        """The first line of an object that is being read in parts."""
        self._pieces = pieces
        self._decoder = json.JSONDecoder()
        self._text, self._at = "", 0

    def peek(self) -> str:
        """The next character that is no space, or none at the end."""
        while not (mark := self._text[self._at : self._at + 1]).strip():
            if space := _SPACE.match(self._text, self._at):
                self._advance_to(space.end())
            elif not self._read_more():
                break
        return mark

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or self._text.find("\n", error.pos) < 0
                if not (may_go_on and self._read_more()):
                    raise self.fault(error.msg, self._text.count("\n", self._at, error.pos)) from None
            except (ValueError, RecursionError) as error:
                raise self.fault(str(error)) from None
            else:
                # A number may go on in the next piece, also after "1." or "1e-".
                if len(self._text) - end > 2 or not self._read_more():
                    self._advance_to(end)
                    return value

    def items(self) -> Iterator[Any]:
        """Of the list that comes next."""
        return (self.value() for _ in self._entries("[", "]", "list"))

    def members(self, read: Callable[[str], Any]) -> Iterator[tuple[str, Any]]:
        """Of the object that comes next. `read` is given each key, and reads its value."""
        for _ in self._entries("{", "}", "object"):
            if self.peek() != '"':
                raise self.fault("Expecting property name enclosed in double quotes")
            key = self.value()
            if not self.take(":"):
                raise self.fault("Expecting ':' delimiter")
            yield key, read(key)

    def _entries(self, opening: str, closing: str, kind: str) -> Iterator[None]:
        """Stops before each entry, for the caller to read it."""
        self.take(opening)
        if self.take(closing):
            return
        yield
        while not self.take(closing):
            if not self.take(","):
                raise self.fault(f"Expecting a comma, or the {kind}'s end")
            yield

    def fault(self, cause: str, lines_on: int = 0) -> ArenaError:
        # A row that is cut short is only noticed on a later line, so the line where it began comes first.
        began, here = self.began or self.line, self.line + lines_on
        noticed = f", noticed on line {here}" if here > began else ""
        hint = " Write a backslash, as in \\sqrt, twice." if "escape" in cause else ""
        return ArenaError(f"{self.name}, line {began}: not valid JSON. {cause.removesuffix(' at')}{noticed}.{hint}")

    def _advance_to(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end

    def _read_more(self) -> bool:
        """At least as much as is held, so that a large value is parsed only a few times."""
        parts = [self._text[self._at :]]
        wanted = max(CHUNK, len(parts[0]))
        for piece in self._pieces:
            parts.append(piece)
            wanted -= len(piece)
            if wanted <= 0:
                break
        if len(parts) > 1:
            self._text, self._at = "".join(parts), 0
        return len(parts) > 1


def _listed(reader: _Reader) -> Iterator[tuple[str, Any]]:
    for number, item in enumerate(reader.items(), 1):
        yield f"item {number}", item
    if reader.peek():
        raise reader.fault("More follows the list's end")


def _in_lines(reader: _Reader, known: Collection[str], limited: bool) -> Iterator[tuple[str, Any]]:
    is_first = True
    while reader.peek():
        place = f"line {reader.line}"
        value = _limited_object(reader, known) if limited and is_first and reader.peek() == "{" else reader.value()
        is_only_object = is_first and isinstance(value, dict) and not reader.peek()
        rows = _rows_within(value, known, reader.name) if is_only_object else None
        if rows is None:
            yield place, value
        else:
            yield from ((f"item {number}", row) for number, row in enumerate(rows, 1))
        is_first = False


def _limited_object(reader: _Reader, known: Collection[str]) -> dict[str, Any]:
    """The row limit holds for its members, and for a wrapped list or a known column among them."""

    def limited_members(read: Callable[[str], Any]) -> dict[str, Any]:
        return dict(within_limit(reader.name, reader.members(read)))

    def member(key: str) -> Any:
        may_hold_rows = key in _WRAPPERS or fold(key) in known
        if may_hold_rows and reader.peek() == "[":
            return within_limit(reader.name, reader.items())
        if may_hold_rows and reader.peek() == "{":
            return limited_members(lambda _: reader.value())
        return reader.value()

    reader.began = reader.line
    document = limited_members(member)
    reader.began = None
    return document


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
