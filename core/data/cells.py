"""A row's cells as plain values, and the structures that a text cell may hold."""

import ast
import json
import math
import re
import warnings
from typing import Any

from verl_arena.data.columns import fold
from verl_arena.data.table import Row
from verl_arena.errors import ArenaError

# Only these are structures: `025`, `[1, 2]` and `{}` are maths.
_STRUCTURE = re.compile(r"""\{\s*["']|\[\s*(?:["'{]|\[+\s*["'{]|array\(|list\()""")
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# NumPy prints an array without commas, and Python would join two texts that stand side by side.
_NEIGHBOURS = re.compile(rf"""(?:{_STRING}|[\]}})\d])(?P<gap>\s+(?=["'\[{{\d]|-\d|array\(|list\())?""", re.DOTALL)
_NAMES = {"nan": None, "null": None, "true": True, "false": False}


def cell(row: Row, name: str | None) -> Any:
    """In any letter case. `a.b` is the field `b` of the column `a`."""
    if name is None:
        return None
    if name in row:
        return _plain(row[name])
    for key, value in row.items():
        if fold(key) == fold(name):
            return _plain(value)
    column, dot, field = name.partition(".")
    inner = decoded(cell(row, column), column) if dot else None
    return cell(inner, field) if isinstance(inner, dict) else None


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value in ([], {}) or (isinstance(value, float) and math.isnan(value))


def decoded(value: Any, column: str, numbers: bool = False) -> Any:
    """A list or a dict that is written as JSON, or as pandas writes one. `numbers` counts `[1, 2]` as a list too."""
    text = value.strip() if isinstance(value, str) else ""
    if not text.endswith(("]", "}")) or not (_STRUCTURE.match(text) or (numbers and text.startswith("["))):
        return value
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of escapes in the texts.
            tree = ast.parse(_NEIGHBOURS.sub(lambda found: found[0] + "," * bool(found["gap"]), text), mode="eval")
        return _plain(_literal(tree.body))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        if not re.match(r"""\[*\s*(?:\{\s*["'][^"']*["']\s*:|["'])""", text):
            return value  # As the maths `[{1}, {2}]`.
        raise ArenaError(
            f"{column!r} looks like a list or a dict, but is neither JSON nor Python, or is cut short: {text!r:.80}. "
            "Save the data as JSON lines or parquet."
        ) from None


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return [_literal(item) for item in node.elts]
    if isinstance(node, ast.Dict):
        return {_literal(key): _literal(item) for key, item in zip(node.keys, node.values, strict=True) if key}
    if isinstance(node, ast.Call) and node.args and re.fullmatch(r"array|list|np\.\w+", ast.unparse(node.func)):
        return _literal(node.args[0])
    if isinstance(node, ast.Name) and node.id in _NAMES:
        return _NAMES[node.id]
    value = ast.literal_eval(node)
    if value is ... or isinstance(value, set):
        raise ValueError("NumPy has left items out, or it is a set")
    return value


def _plain(value: Any) -> Any:
    """Arrow also yields decimals, dates and bytes, and pandas writes NaN for a missing value: JSON has none of them."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if value is None or isinstance(value, int | float) else str(value)
