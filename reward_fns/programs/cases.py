"""A gold's tests, from the layouts that data sets keep them in."""

import json
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.reward_fns.programs.script import Plan, plan_script

_ASSERT_LISTS = ("test_list", "asserts", "assert_case")
_SCRIPTS = ("test", "tests", "test_code")


@dataclass(frozen=True)
class Printing:
    """The program reads `stdin`, and must print `expected`."""

    stdin: str
    expected: str


@dataclass(frozen=True)
class Call:
    """The function, or that method of `Solution`, must return `expected`."""

    name: str
    arguments: list[Any]
    expected: Any
    may_be_wrapped: bool = False
    """APPS keeps all the results of some problems in lists of one."""


@dataclass(frozen=True)
class Script:
    """The script must come to its end, and the tests that it defines must pass."""

    plan: Plan
    stdin: str = ""
    expected: str = ""
    """If it is not empty, the script must also print this."""


Case = Printing | Call | Script


class _Unreadable(Exception):
    pass


def read_cases(gold: Any, extra_info: Any = None) -> list[Case]:
    try:
        return _cases(_decoded(gold), extra_info if isinstance(extra_info, Mapping) else {})
    except _Unreadable as cause:
        raise ArenaError(
            'The code reward needs a ground truth like {"inputs": ["1 2"], "outputs": ["3"]} or ["assert f(1) == 2"], '
            f"but {cause}: {gold!r:.120}"
        ) from None


def wanted_names(cases: list[Case]) -> set[str] | None:
    """Return the names that the tests need from the program, or None if they only run it."""
    if isinstance(cases[0], Printing):
        return None
    names = {case.name for case in cases if isinstance(case, Call)}
    for plan in (case.plan for case in cases if isinstance(case, Script)):
        names.update(plan.wanted or filter(None, [plan.first_call]))
    return names


def load_json(text: str) -> Any:
    # Python's own int() refuses more than 4,300 digits.
    return json.loads(text, parse_int=lambda digits: int(Decimal(digits)))


def _decoded(gold: Any) -> Any:
    if not (isinstance(gold, str) and gold.lstrip().startswith(("{", "["))):
        return _plain(gold)
    try:
        return load_json(gold)
    except ValueError:
        raise _Unreadable("it is not JSON") from None


def _plain(value: Any) -> Any:
    """Parquet rows hold NumPy arrays."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _cases(tests: Any, extra: Mapping[str, Any]) -> list[Case]:
    if isinstance(tests, str):
        tests = {"test": tests}
    elif isinstance(tests, list):
        tests = {"asserts" if all(isinstance(test, str) for test in tests) else "tests": tests}
    if not isinstance(tests, dict):
        raise _Unreadable("it is not an object, a list or a script")
    # Parquet gives every row the keys of all rows, with None for those it lacked.
    fields = {key: value for key, value in tests.items() if value is not None}
    name = fields.get("fn_name") or fields.get("entry_point") or extra.get("entry_point")
    if codes := _codes(fields):
        return _scripts(codes, fields, name)
    if "tests" in fields:
        return _listed(fields["tests"], name)
    inputs, outputs = (fields.get(f"{side}s", fields.get(side)) for side in ("input", "output"))
    if not isinstance(inputs, list) or not isinstance(outputs, list):
        raise _Unreadable("its inputs and outputs are not both lists")
    if not inputs or len(inputs) != len(outputs):
        raise _Unreadable(f"it has {len(inputs)} inputs and {len(outputs)} outputs")
    return _pairs(list(zip(inputs, outputs, strict=True)), fields.get("fn_name"))


def _codes(fields: dict[str, Any]) -> list[str]:
    for key in (*_ASSERT_LISTS, *_SCRIPTS):
        codes = [fields[key]] if isinstance(fields.get(key), str) else fields.get(key)
        if isinstance(codes, list) and all(isinstance(code, str) for code in codes) and "".join(codes).strip():
            return codes
    return []


def _scripts(codes: list[str], fields: dict[str, Any], entry_point: str | None) -> list[Case]:
    """verl's `assert_case` comes with an input and an output for each."""
    before = "\n".join([*fields.get("test_imports", ()), fields.get("prompt", "")])
    setup = fields.get("test_setup_code", "")
    inputs, outputs = (fields.get(side) or [""] * len(codes) for side in ("inputs", "outputs"))
    if not len(codes) == len(inputs) == len(outputs):
        raise _Unreadable(f"it has {len(codes)} asserts, {len(inputs)} inputs and {len(outputs)} outputs")
    cases: list[Case] = []
    for code, stdin, printed in zip(codes, inputs, outputs, strict=True):
        expected = _text(printed or "")
        plan = _planned(f"{setup}\n{textwrap.dedent(code)}", before, entry_point)
        if not plan.asserts and not expected.strip():
            raise _Unreadable("one of its tests asserts nothing, so any program would pass")
        given = _text(stdin or "")
        cases.append(Script(plan, given, expected) if code.strip() else Printing(given, expected))
    return cases


def _planned(code: str, before: str, entry_point: str | None) -> Plan:
    try:
        return plan_script(code, before, entry_point)
    except (SyntaxError, ValueError) as error:
        raise _Unreadable(f"a test or its prompt is not valid Python ({error})") from None


def _listed(tests: Any, name: str | None) -> list[Case]:
    is_whole = isinstance(tests, list) and all(isinstance(t, dict) and t.keys() >= {"input", "output"} for t in tests)
    if not tests or not is_whole:
        raise _Unreadable("it is not a list of tests that each have an input and an output")
    name = name or tests[0].get("fn_name") or (tests[0].get("metadata") or {}).get("func_name")
    if not name and any(test.get("testtype") == "functional" for test in tests):
        raise _Unreadable("its tests call a function, and it has no fn_name")
    return _pairs([(test["input"], test["output"]) for test in tests], name)


def _pairs(pairs: list[tuple[Any, Any]], name: str | None) -> list[Case]:
    if name:
        are_wrapped = all(isinstance(expected, list) and len(expected) == 1 for _, expected in pairs)
        return [_call(name, given, expected, are_wrapped) for given, expected in pairs]
    cases = [Printing(_text(stdin), _text(expected)) for stdin, expected in pairs]
    if not any(case.expected.strip() for case in cases):
        raise _Unreadable("every expected output is empty, so a program that does nothing would pass")
    return [*cases]


def _call(name: str, given: Any, expected: Any, are_wrapped: bool) -> Call:
    if isinstance(given, list):
        return Call(name, given, expected, may_be_wrapped=are_wrapped)
    try:
        # LiveCodeBench: JSON text, with a line for each argument.
        arguments = [load_json(line) for line in given.split("\n") if line.strip()]
        return Call(name, arguments, load_json(expected) if isinstance(expected, str) else expected)
    except (ValueError, AttributeError):
        raise _Unreadable(f"a call of {name} has neither a list of arguments nor a line of JSON for each") from None


def _text(value: Any) -> str:
    """A list holds lines, and a list within it a line's words."""
    if isinstance(value, list):
        lines = (" ".join(map(_text, line)) if isinstance(line, list) else _text(line) for line in value)
        return "".join(line.removesuffix("\n") + "\n" for line in lines)
    if type(value) not in (str, int, float):
        raise _Unreadable("its inputs and outputs are not all texts")
    return format(Decimal(value), "f") if isinstance(value, int) else str(value)
