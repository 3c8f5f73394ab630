"""Code data sets whose question or tests are spread over several columns."""

import base64
import json
import pickletools
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from verl_arena.data.cells import cell, decoded, is_blank
from verl_arena.data.columns import fold
from verl_arena.data.golds import from_json_text
from verl_arena.data.table import MAX_BYTES, Placed, Row, Table
from verl_arena.errors import ArenaError
from verl_arena.utils.notices import notice

_COLUMNS = ["question", "tests", "data_source", "extra_info"]

Parts = tuple[str, Any, str | None]
"""The question, its tests, and a solution if there is one."""


def in_usual_columns(table: Table) -> Table:
    """Any other table is returned as it is."""
    layout = _layout_of(table.columns)
    if layout is None:
        return table
    rows: list[Placed] = []
    untested = []
    for place, row in table.rows:
        if all(map(is_blank, row.values())):
            continue
        try:
            question, tests, solution = layout(row)
        except ArenaError as error:
            raise ArenaError(f"{table.name}, {place}: {error}") from None
        if is_blank(tests):
            untested.append(place)
            continue
        extra = ({"solution": solution} if solution else {}) | (_structure(row, "extra_info") or {})
        rows.append(
            (place, dict(zip(_COLUMNS, (question, tests, cell(row, "data_source") or "code", extra), strict=True)))
        )
    if untested:
        notice(f"{table.name}: left out {len(untested)} problems that have no tests, the first at {untested[0]}.")
    return Table(table.name, _COLUMNS, rows)


def _layout_of(columns: Sequence[str]) -> Callable[[Row], Parts] | None:
    present = set(map(fold, columns))
    if "testlist" in present and present & {"text", "prompt"}:
        return _mbpp
    if present >= {"prompt", "test", "entrypoint"}:
        return _human_eval
    if present >= {"questioncontent", "publictestcases"}:
        return _live_code_bench
    return _apps if present >= {"question", "inputoutput"} else None


def _mbpp(row: Row) -> Parts:
    """Only an assert says what the function is called. The others stay hidden, so that none passes by rote."""
    asserts = _structure(row, "test_list")
    if not asserts:
        return "", None, None
    tests = {name: _structure(row, name) for name in ("test_list", "test_imports", "test_setup_code")}
    task = _text(row, "text") or _text(row, "prompt")
    question = task and f"{task}\n\nWrite it in Python, so that it passes tests like this one:\n{_fenced(asserts[0])}"
    return question, {name: value for name, value in tests.items() if value}, _text(row, "code")


def _human_eval(row: Row) -> Parts:
    prompt, body = cell(row, "prompt") or "", cell(row, "canonical_solution")
    tests = {"test": _text(row, "test"), "entry_point": _text(row, "entry_point")}
    is_code = f"def {tests['entry_point']}(" in prompt
    if not tests["test"] or not is_code:
        return prompt, tests["test"] and tests, None
    question = f"Complete this Python function, and give all of it in your answer.\n{_fenced(prompt)}"
    # A CSV reader has taken the spaces off the solution's first line.
    solution = f"{prompt.rstrip()}\n{body if body[0].isspace() else '    ' + body}" if body else None
    return question, tests | {"prompt": prompt}, solution


def _apps(row: Row) -> Parts:
    """The tests stay as they are stored, since some hold integers that JSON readers refuse."""
    gold = cell(row, "input_output")
    tests = from_json_text(gold, parse_int=str)
    if isinstance(tests, str):
        gold = tests = decoded(gold, "input_output")
    if not isinstance(tests, dict):
        return _text(row, "question"), gold, None
    if not any(value for key, value in tests.items() if key != "fn_name"):
        return "", None, None
    solutions = _structure(row, "solutions")
    solution = solutions[0] if isinstance(solutions, list) and solutions else None
    return _with_start(_text(row, "question"), row, tests.get("fn_name")), gold, solution


def _live_code_bench(row: Row) -> Parts:
    listed = [test for side in ("public", "private") for test in _packed_tests(row, f"{side}_test_cases")]
    metadata = _structure(row, "metadata")
    name = metadata.get("func_name") if isinstance(metadata, dict) else None
    question = _with_start(_text(row, "question_content"), row, name)
    return question, listed and {"tests": listed, **({"fn_name": name} if name else {})}, None


def _packed_tests(row: Row, column: str) -> list[Any]:
    """JSON, or JSON that is pickled, compressed and in base 64. The pickle is read and never run."""
    value = _structure(row, column)
    if not isinstance(value, str) or value.strip() in ("", "[]"):
        return value if isinstance(value, list) else []
    try:
        pickled = zlib.decompressobj().decompress(base64.b64decode(value), MAX_BYTES)
        (text,) = (argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str))
        return list(json.loads(text))
    except (ValueError, TypeError, zlib.error):
        raise ArenaError(f"{column} holds neither a list of tests nor LiveCodeBench's packed form of one.") from None


def _with_start(question: str, row: Row, function: str | None) -> str:
    if question and (starter := _text(row, "starter_code")):
        return f"{question}\n\nStart from this code:\n{_fenced(starter)}"
    return f"{question}\n\nName the function {function}." if question and function else question


def _structure(row: Row, column: str) -> Any:
    value = decoded(cell(row, column), column)
    return None if value == "[]" else value


def _text(row: Row, column: str) -> str:
    return str(cell(row, column) or "").strip()


def _fenced(code: str) -> str:
    return f"```python\n{code.strip()}\n```"
