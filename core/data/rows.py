"""From a table's rows to problems."""

import re
from collections.abc import Sequence
from typing import Any

from verl_arena.data import golds
from verl_arena.data.cells import cell, decoded, is_blank
from verl_arena.data.chats import Conversation, final_reply, is_chat, worked_reply
from verl_arena.data.code_sets import in_usual_columns
from verl_arena.data.columns import REPLY, Layout, fold, has_column, resolve, setting
from verl_arena.data.options import option_columns, read_options, with_options
from verl_arena.data.questions import chat_or_value, read_question
from verl_arena.data.table import Row, Table
from verl_arena.errors import ArenaError
from verl_arena.settings.arena import Columns
from verl_arena.types.problem import Problem
from verl_arena.utils.notices import notice

_MEDIA = ("image", "images", "decodedimage", "image1", "video", "videos", "audio", "audios")
_BOOKKEEPING = re.compile(r"(.*[\s_-])?(id|idx|index)|unnamed: \d+|__index_level_\d+__|ability|split", re.IGNORECASE)
_COMMA = "a ground truth such as 3,5 is read as a list. If it is a decimal, write it with a point"
_MENDED = "a LaTeX command in the {} had one backslash where JSON needs two, and has been corrected"


def to_problems(table: Table, columns: Columns, worked: bool = False, needs_answers: bool = True) -> list[Problem]:
    """Read a problem from each row that is not empty. With `worked`, the answers are texts to learn, and no golds."""
    if not (columns.text or columns.answer or worked):
        table = in_usual_columns(table)
    if not table.columns:
        return []
    layout = resolve(columns, table.columns, table.name, needs_answers)
    option_names = option_columns(columns.options, layout, table.columns, table.name)
    media = [name for name in table.columns if fold(name) in _MEDIA]
    problems, options = [], []
    remarks: dict[str, list[str]] = {}
    for place, row in table.rows:
        if all(is_blank(value) for value in row.values()):
            continue
        where = f"{table.name}, {place}"
        try:
            _refuse_media(row, media)
            problem, own_remarks = _problem(row, layout, table.separator, worked, where)
            options.append(read_options(row, option_names))
        except ArenaError as error:
            raise ArenaError(f"{where}: {error}") from None
        problems.append(problem)
        for remark in own_remarks:
            remarks.setdefault(remark, []).append(place)
    for remark, (first, *others) in remarks.items():
        notice(f"{table.name}, {first}{f' and {len(others)} more' if others else ''}: {remark}.")

    with_choices = with_options(problems, options, option_names, worked) if any(options) else None
    _say_what_is_read(table.columns, layout, option_names if with_choices else [], media)
    return with_choices or problems


def _say_what_is_read(present: Sequence[str], layout: Layout, options: Sequence[str], media: Sequence[str]) -> None:
    """Name the columns that were joined or left out. It names no file, so that all shards share one note."""
    asked = [name for name in (layout.system, *layout.text, *options) if name]
    used = [name for name in (*asked, layout.answer, layout.source, "extra_info", *media) if name]
    unused = [
        column
        for column in present
        if not _BOOKKEEPING.fullmatch(column) and not any(has_column([column], name) for name in used)
    ]
    is_joined = layout.question is not None and (len(layout.text) > 1 or layout.system is not None)
    if unused or is_joined:
        answer = f", and answers from {layout.answer}" if layout.answer not in (None, REPLY) else ""
        rest = f" Not used: {', '.join(unused)}." if unused else ""
        notice(f"problems are read from {' + '.join(asked)}{answer}.{rest}")


def _refuse_media(row: Row, names: list[str]) -> None:
    for name in names:
        if not is_blank(row.get(name)) and row[name] != "[]":
            raise ArenaError(
                f"the column {name!r} is filled, and prompts are text only. Remove such rows, or the column."
            )


def _problem(row: Row, layout: Layout, separator: str | None, worked: bool, place: str) -> tuple[Problem, list[str]]:
    """Return the row's problem, and what is doubtful about it."""
    asked = read_question(row, layout)
    answer = _answer(row, layout, asked, separator, worked)
    by_form = golds.source_of(answer)
    # Only JSON has escapes, and in code a tab or a line break is meant.
    has_escapes = by_form != "code" and separator is None
    text = golds.with_backslashes(asked.text) if has_escapes else asked.text
    gold = golds.with_backslashes(answer) if has_escapes else answer
    doubts = {
        _COMMA: not worked and golds.has_doubtful_comma(answer, separator),
        _MENDED.format("ground truth"): gold != answer,
        _MENDED.format("question"): text != asked.text,
    }
    source = cell(row, layout.source)
    source = by_form if is_blank(source) else str(source).strip()
    problem = Problem(text, gold, "", source, _extra(row), asked.context, place)
    return problem, [remark for remark, holds in doubts.items() if holds]


def _answer(row: Row, layout: Layout, asked: Conversation, separator: str | None, worked: bool) -> Any:
    column = layout.answer
    if column is None:
        return None
    answer = list(asked.later) if column == REPLY else chat_or_value(row, column)
    if column == REPLY or is_chat(answer):
        answer = worked_reply(answer) if worked else final_reply(answer)
    elif separator is not None and not worked:
        answer = decoded(answer, column)
    if is_blank(answer) and not layout.needs_answers:
        return None
    if is_blank(answer):
        where = "after the last user message" if column == REPLY else f"in {column!r}"
        raise ArenaError(f"no answer {where}. Fill it in, remove the row, or change {setting('answer')}.")
    if separator == "":
        golds.refuse_spreadsheet_date(answer)
    return answer


def _extra(row: Row) -> dict[str, Any]:
    extra = decoded(cell(row, "extra_info"), "extra_info")
    if is_blank(extra) or extra == "{}":
        return {}
    if not isinstance(extra, dict):
        raise ArenaError(f"extra_info must be an object with named fields, not {extra!r:.60}.")
    return extra
