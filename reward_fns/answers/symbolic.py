"""math-verify's comparison, less its false positives. It has no time limit: call it through `pool`."""

import string
from typing import Any

import sympy
from math_verify import verify
from sympy.core.relational import Relational

from verl_arena.reward_fns.answers.parsing import normalized, parse
from verl_arena.reward_fns.answers.regions import describes_region, is_solved, region_of
from verl_arena.reward_fns.answers.spelling import as_latex
from verl_arena.reward_fns.answers.synonyms import standard_symbols
from verl_arena.reward_fns.answers.values import DECIMAL_PLACES, RELATIVE_ERROR, bare


def equivalent(gold: str, pred: str) -> bool:
    gold, pred = (as_latex(standard_symbols(bare(answer))) for answer in (gold, pred))
    if describes_region(gold) or describes_region(pred):
        wanted, stated = region_of(gold), region_of(pred)
        if wanted is not None and stated is not None:
            return wanted.matches(stated)
    expected, given = parse(gold), parse(pred)
    if expected is None or given is None:
        return normalized(gold) == normalized(pred) != ""
    expected, given = _in_order(expected, given)
    if not verify(expected, given, DECIMAL_PLACES, timeout_seconds=None) or _is_another_statement(expected, given):
        return False
    # 10% may stand for 10, which is far from it in value.
    return "%" in gold + pred or not _far_apart(_entries(expected), _entries(given))


def _in_order(expected: Any, given: Any) -> tuple[Any, Any]:
    """Make both answers tuples where order matters. math-verify sorts them, and takes `(2, 1)` for `x=1, y=2`."""
    named = [_values_by_name(value) for value in (expected, given)]
    if all(named):
        return expected, given
    is_tuple = isinstance(given, sympy.Tuple | sympy.Interval)
    if isinstance(expected, sympy.FiniteSet) and (is_tuple or named[0]):
        expected = sympy.Tuple(*(named[0] or _as_written(expected)))
    if named[1] and isinstance(expected, sympy.Tuple | sympy.Interval):
        given = sympy.Tuple(*named[1])
    return expected, given


def _as_written(items: Any) -> list[Any]:
    return list(getattr(items, "_unsorted_args", items.args))


def _values_by_name(value: Any) -> list[Any]:
    """Return the values of a list such as `y=2, x=1` as coordinates, and none for anything else."""
    if not isinstance(value, sympy.FiniteSet):
        return []
    items = _as_written(value)
    values = {item.lhs.name: item.rhs for item in items if isinstance(item, sympy.Eq) and item.lhs.is_Symbol}
    # x_1 and x_2 are roots, which come in any order.
    if len(values) < max(2, len(items)) or any("_" in name for name in values):
        return []
    are_consecutive = "".join(sorted(values)) in string.ascii_letters
    return [values[name] for name in (sorted(values) if are_consecutive else values)]


def _is_another_statement(expected: Any, given: Any) -> bool:
    """Tell whether math-verify has matched a gold relation only by solving the answer, or by dropping a side."""
    if isinstance(expected, sympy.And) and isinstance(given, Relational | sympy.And):
        # Of `x=y=2` it keeps only the ends.
        return not expected.free_symbols <= given.free_symbols
    if not isinstance(expected, Relational):
        return False
    if not isinstance(given, Relational):
        # 5 is the answer `x=5`, and is not the line `x+y=5`.
        return isinstance(given, sympy.Expr) and expected.lhs.is_Add
    if len(expected.free_symbols) != 1:
        return False
    if is_solved(expected):
        # `2x=10` is the question, to which `x=5` is the answer.
        return not is_solved(given)
    # Equations with no real root all have the same solutions.
    return bool(sympy.simplify((expected.lhs - expected.rhs) / (given.lhs - given.rhs)).free_symbols)


def _entries(value: Any) -> list[Any]:
    """Return the scalars in a tuple, set, interval, matrix or assignment."""
    if isinstance(value, sympy.Eq) and value.lhs.is_Symbol and not value.rhs.free_symbols:
        return _entries(value.rhs)
    if isinstance(value, sympy.Interval):
        return [value.start, value.end]
    if isinstance(value, sympy.Tuple | sympy.FiniteSet | sympy.MatrixBase):
        return [entry for item in value for entry in _entries(item)]
    return [value]


def _far_apart(expected: list[Any], given: list[Any]) -> bool:
    """Compare values at one point. math-verify finds all tiny values equal, and ignores the case of a lone name."""
    entries = expected + given
    if not given or not all(isinstance(entry, sympy.Expr) for entry in entries):
        return False
    symbols = {symbol for entry in entries for symbol in entry.free_symbols}
    names = sorted({str(symbol) for symbol in symbols})
    point = {symbol: sympy.Rational(3 + 2 * names.index(str(symbol)), 7) for symbol in symbols}
    return any(all(_differ(a, b, point) for b in given) for a in expected)


def _differ(a: Any, b: Any, point: dict[Any, Any]) -> bool:
    try:
        a, b = a.subs(point), b.subs(point)
        gap = abs((a - b).evalf(strict=True))
        tolerance = RELATIVE_ERROR if a.has(sympy.Float) or b.has(sympy.Float) else 0
        return bool(gap > tolerance * abs(a.evalf()))
    except (ArithmeticError, TypeError, ValueError):
        # The gap cannot be told from zero, or is undefined, as between infinities.
        return False
