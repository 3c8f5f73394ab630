"""From a table's rows to problems."""

import unicodedata
from dataclasses import replace
from typing import Any

from verl_arena.data import golds
from verl_arena.data.cells import cell, decoded, is_blank
from verl_arena.data.chats import Conversation, is_chat, read_chat
from verl_arena.data.code_sets import in_usual_columns
from verl_arena.data.columns import REPLY, fold, resolve, setting
from verl_arena.data.options import option_columns, read_options, with_options
from verl_arena.data.table import Row, Table
from verl_arena.errors import ArenaError
from verl_arena.problem import Problem
from verl_arena.settings import Columns
from verl_arena.utils.notices import notice

_MEDIA = ("image", "images", "decodedimage", "image1", "video", "videos", "audio", "audios")
_COMMA = "a gold such as 3,5 is read as a list. If it is a decimal, write it with a point"
_MENDED = "a LaTeX command in the gold had one backslash where JSON needs two, and has been put right"
_GARBLED = "a LaTeX command in the question has one backslash where JSON needs two, so the model sees it garbled"


def to_problems(table: Table, columns: Columns) -> list[Problem]:
    if not (columns.text or columns.answer):
        table = in_usual_columns(table)
    if not table.columns:
        return []
    columns = resolve(columns, table.columns, table.name)
    option_names = option_columns(columns, table.columns, table.name)
    media = [name for name in table.columns if fold(name) in _MEDIA]
    problems, options = [], []
    remarks: dict[str, list[str]] = {}
    for place, row in table.rows:
        if all(is_blank(value) for value in row.values()):
            continue
        try:
            _refuse_media(row, media)
            problem, own_remarks = _problem(row, columns, table.separator, f"{table.name}, {place}")
            options.append(read_options(row, option_names))
        except ArenaError as error:
            raise ArenaError(f"{table.name}, {place}: {error}") from None
        problems.append(problem)
        for remark in own_remarks:
            remarks.setdefault(remark, []).append(place)
    for remark, (first, *others) in remarks.items():
        notice(f"{table.name}, {first}{f' and {len(others)} more' if others else ''}: {remark}.")
    return with_options(problems, options, replace(columns, options=option_names)) if option_names else problems


def _refuse_media(row: Row, names: list[str]) -> None:
    for name in names:
        if not is_blank(row.get(name)) and row[name] != "[]":
            raise ArenaError(
                f"the column {name!r} is filled, and prompts are text only. Remove such rows, or the column."
            )


def _problem(row: Row, columns: Columns, separator: str | None, place: str) -> tuple[Problem, list[str]]:
    """And what is doubtful about it."""
    asked = _question(row, columns.text_names)
    answer = asked.reply if columns.answer == REPLY else cell(row, columns.answer)
    if separator is not None and columns.answer != REPLY:
        answer = decoded(answer, columns.answer or "")
    if columns.answer and is_blank(answer):
        where = "after the last user message" if columns.answer == REPLY else f"in {columns.answer!r}"
        raise ArenaError(f"no answer {where}. Fill it in, remove the row, or change {setting('answer')}.")
    if separator == "":
        golds.refuse_spreadsheet_date(answer)

    by_form = golds.source_of(answer)
    mended = answer if by_form == "code" or separator is not None else golds.with_backslashes(answer)
    doubts = {
        _COMMA: golds.has_doubtful_comma(answer, separator),
        _MENDED: mended != answer,
        _GARBLED: by_form != "code" and separator is None and golds.with_backslashes(asked.text) != asked.text,
    }
    source = cell(row, columns.source)
    source = by_form if is_blank(source) else str(source).strip()
    problem = Problem(asked.text, mended, "", source, _extra(row), asked.context, place)
    return problem, [remark for remark, holds in doubts.items() if holds]


def _extra(row: Row) -> dict[str, Any]:
    extra = decoded(cell(row, "extra_info"), "extra_info")
    if is_blank(extra) or extra == "{}":
        return {}
    if not isinstance(extra, dict):
        raise ArenaError(f"extra_info must be an object with named fields, not {extra!r:.60}.")
    return extra


def _question(row: Row, names: list[str]) -> Conversation:
    parts = [part for name in names if not is_blank(part := cell(row, name))]
    if not parts:
        raise ArenaError(f"no problem text in {' or '.join(map(repr, names))}. Fill it in or remove the row.")
    if len(parts) == 1:
        may_be_chat = isinstance(parts[0], str) and parts[0].lstrip().startswith("[") and "{" in parts[0][:20]
        if may_be_chat and is_chat(messages := decoded(parts[0], names[0])):
            return read_chat(messages)
        if isinstance(parts[0], list):
            return read_chat(parts[0])
    if any(isinstance(part, list | dict) for part in parts):
        raise ArenaError(f"the problem must be text or a list of chat messages. Check {setting('text')}.")
    text = "\n".join(str(part).replace("\r\n", "\n").strip() for part in parts)
    return Conversation(unicodedata.normalize("NFC", text), (), None)
