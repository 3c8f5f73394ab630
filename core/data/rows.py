"""From a table's rows to problems."""

import json
import math
import re
import unicodedata
from typing import Any

from verl_arena.data.columns import fold, resolve, setting
from verl_arena.data.table import Row, Table
from verl_arena.errors import ArenaError
from verl_arena.problem import Message, Problem
from verl_arena.settings import Columns


def to_problems(table: Table, columns: Columns) -> list[Problem]:
    if not table.columns:
        raise ArenaError(f"{table.name} holds no problems.")
    columns = resolve(columns, table.columns, table.name)
    problems = []
    for place, row in table.rows:
        if all(_blank(value) for value in row.values()):
            continue
        try:
            problems.append(_problem(row, columns, table.decimal_comma))
        except ArenaError as error:
            raise ArenaError(f"{table.name}, {place}: {error}") from None
    if not problems:
        raise ArenaError(f"{table.name} holds no problems.")
    return problems


def _problem(row: Row, columns: Columns, decimal_comma: bool) -> Problem:
    text, context = _text(row, columns.text_names)
    answer = _cell(row, columns.answer)
    if columns.answer and _blank(answer):
        raise ArenaError(f"no answer in {columns.answer!r}. Fill it in, remove the row, or change {setting('answer')}.")
    if decimal_comma and isinstance(answer, str) and re.fullmatch(r"-?[\d.]+,\d+", answer):
        raise ArenaError(
            f"the comma in the answer {answer} is ambiguous in a file separated by semicolons. "
            "Write decimals with a point, thousands without a separator, and a list with a space after each comma."
        )
    source = _cell(row, columns.source)
    if _blank(source):
        source = "code" if _is_tests(answer) else "default"
    extra = _cell(row, "extra_info")
    if not _blank(extra) and not isinstance(extra, dict):
        raise ArenaError(f"extra_info must be an object with named fields, not {extra!r:.60}.")
    return Problem(text, answer, source=str(source).strip(), extra=extra or {}, context=context)


def _text(row: Row, names: list[str]) -> tuple[str, tuple[Message, ...]]:
    parts = [part for name in names if not _blank(part := _cell(row, name))]
    if not parts:
        raise ArenaError(f"no problem text in {' or '.join(map(repr, names))}. Fill it in or remove the row.")
    if len(parts) == 1 and isinstance(parts[0], list):
        return _chat(parts[0])
    if any(isinstance(part, list | dict) for part in parts):
        raise ArenaError(f"the problem must be text or a list of chat messages. Check {setting('text')}.")
    text = "\n".join(str(part).replace("\r\n", "\n").strip() for part in parts)
    return unicodedata.normalize("NFC", text), ()


def _chat(items: list[Any]) -> tuple[str, tuple[Message, ...]]:
    """The last user message and those before it. A reply after it is a worked answer, which the model must not see."""
    messages = [_message(item) for item in items]
    last = max((i for i, message in enumerate(messages) if message["role"] == "user"), default=None)
    if last is None or _blank(messages[last]["content"]):
        raise ArenaError("the chat needs a user message with the problem in it.")
    return messages[last]["content"], tuple(messages[:last])


def _message(item: Any) -> Message:
    role, content = (_cell(item, "role"), _cell(item, "content")) if isinstance(item, dict) else (None, None)
    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
        content = "".join(part["text"] for part in content)
    if not isinstance(role, str) or not isinstance(content, str):
        raise ArenaError(f"a chat message needs a role and text as its content, but one is {item!r:.80}.")
    return {"role": role.lower(), "content": content}


def _cell(row: Row, name: str | None) -> Any:
    if name is None:
        return None
    if name in row:
        return _plain(row[name])
    for key, value in row.items():
        if fold(key) == fold(name):
            return _plain(value)
    column, dot, field = name.partition(".")
    inner = _cell(row, column) if dot else None
    return _cell(inner, field) if isinstance(inner, dict) else None


def _plain(value: Any) -> Any:
    """Arrow also yields decimals, dates and bytes, and pandas writes NaN for a missing value: JSON has none of them."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value in ([], {}) or (isinstance(value, float) and math.isnan(value))


def _is_tests(gold: Any) -> bool:
    if isinstance(gold, str) and gold.lstrip().startswith("{"):
        try:
            gold = json.loads(gold)
        except ValueError:
            return False
    return isinstance(gold, dict) and any(
        isinstance(gold.get(f"input{s}"), list) and isinstance(gold.get(f"output{s}"), list) for s in ("s", "")
    )
