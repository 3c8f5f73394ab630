"""What a gold is, and the ways in which a file's format can have changed one."""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from verl_arena.data.columns import fold
from verl_arena.errors import ArenaError

_WITH_COMMA = re.compile(r"-?[\d.]+,\d+")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d 00:00:00")
# In JSON, the start of these LaTeX commands is an escape.
_SWALLOWED = re.compile(
    r"\f(?=[a-z]{2})|\x08(?=[a-z]{2})|\t(?=imes\b|imes\d|heta|ext[a-z]*\{|frac|riangle|an ?[\\({])"
    r"|\r(?=ight[^a-z]|ightarrow|ho\b|angle|floor|ceil)|(?<=[\w}] )\n(?=eq\b|e \d|otin\b)"
)
_CALL_KEYS = ("test_list", "asserts", "assert_case", "entry_point", "fn_name")


def from_json_text(gold: Any, **options: Any) -> Any:
    """Return the list or the dict that a text holds as JSON, and any other gold as it is. `json` takes the options."""
    if isinstance(gold, str) and gold.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            return json.loads(gold, **options)
    return gold


def source_of(gold: Any) -> str:
    """Return the built-in reward that a gold's form calls for, or else `default`."""
    # Python refuses integers of more than 4,300 digits, and tests may hold them.
    gold = from_json_text(gold, parse_int=str)
    if _is_tests(gold):
        return "code"
    return "qa" if isinstance(gold, dict) and "aliases" in by_plain_key(gold) else "default"


def by_plain_key(gold: Mapping[Any, Any]) -> dict[str, Any]:
    """Return a gold's fields under keys in lower case with no separators, so that `NormalizedValue` is found too."""
    return {fold(str(key)): value for key, value in gold.items()}


def _is_tests(gold: Any) -> bool:
    if isinstance(gold, str):
        return bool(re.search(r"^def check\(\w+\):", gold, re.MULTILINE))
    if isinstance(gold, list) and gold:
        are_asserts = all(isinstance(test, str) and re.match(r"\s*assert\b.*\(", test) for test in gold)
        return are_asserts or all(isinstance(test, dict) and test.keys() >= {"input", "output"} for test in gold)
    if not isinstance(gold, dict):
        return False
    has_pairs = any(all(isinstance(gold.get(side + s), list) for side in ("input", "output")) for s in ("s", ""))
    return has_pairs or any(gold.get(key) for key in _CALL_KEYS) or _is_tests(gold.get("tests"))


def has_doubtful_comma(gold: Any, separator: str | None) -> bool:
    """Where commas do not separate the cells, the file may come from a sheet that writes 3.5 as 3,5, and is refused."""
    if separator is None or not isinstance(gold, str) or not _WITH_COMMA.fullmatch(gold):
        return False
    if separator != ";" and _THOUSANDS.fullmatch(gold):
        return False
    if separator != ",":
        raise ArenaError(
            f"the comma in the answer {gold} is ambiguous. Write decimals with a point, thousands without a "
            "separator, and a list with a space after each comma."
        )
    return True


def refuse_spreadsheet_date(gold: Any) -> None:
    if isinstance(gold, str) and _DATE.fullmatch(gold):
        raise ArenaError(
            f"the answer is the date {gold[:10]}, probably because a spreadsheet converted a value such as 1/2. "
            "Format the column as text."
        )


def with_backslashes(value: Any) -> Any:
    """`"\\frac{1}{2}"` typed with one backslash is a form feed and `rac{1}{2}`."""
    if isinstance(value, list):
        return [with_backslashes(item) for item in value]
    if not isinstance(value, str):
        return value
    return _SWALLOWED.sub(lambda found: json.dumps(found[0]).strip('"'), value)
