"""math-verify's comparison, less its false positives. It has no time limit: call it through `pool`."""

from dataclasses import replace
from typing import Any

import sympy
from math_verify import LatexExtractionConfig, parse, verify

from verl_arena.reward_fns.answers.regions import describes_region, region_of
from verl_arena.reward_fns.answers.spelling import as_latex
from verl_arena.reward_fns.answers.values import DECIMAL_PLACES, RELATIVE_ERROR, bare

# `bare` removes units instead: math-verify's list holds single letters, so that `2m` would equal `2`.
_LATEX = LatexExtractionConfig(
    boxed_match_priority=0, normalization_config=replace(LatexExtractionConfig().normalization_config, units=False)
)


def equivalent(gold: str, pred: str) -> bool:
    gold, pred = as_latex(bare(gold)), as_latex(bare(pred))
    if describes_region(gold) or describes_region(pred):
        regions = [region_of(latex, lambda part: next(iter(_parse(part)), None)) for latex in (gold, pred)]
        if None not in regions and regions[0] == regions[1]:
            return True
    expected, given = _parse(gold), _parse(pred)
    if not verify(expected, given, DECIMAL_PLACES, allow_set_relation_comp=True, timeout_seconds=None):
        return False
    # 10% may stand for 10, which is far from it in value.
    return "%" in gold + pred or not _far_apart(_entries(expected[0]), _entries(given[0]))


def _parse(latex: str) -> list[Any]:
    # Without delimiters math-verify picks a fragment, reading `2\sqrt{3}` as 2.
    return parse(f"$\\boxed{{{latex}}}$", [_LATEX], extraction_mode="first_match", parsing_timeout=None)


def _entries(value: Any) -> list[Any]:
    """The scalars in a tuple, set, interval, matrix or assignment."""
    if isinstance(value, sympy.Eq) and value.lhs.is_Symbol:
        return _entries(value.rhs)
    if isinstance(value, sympy.Interval):
        return [value.start, value.end]
    if isinstance(value, sympy.Tuple | sympy.FiniteSet | sympy.MatrixBase):
        return [entry for item in value for entry in _entries(item)]
    return [value]


def _far_apart(expected: list[Any], given: list[Any]) -> bool:
    """math-verify's tolerance is absolute, so it finds all tiny numbers equal."""
    if not given or not all(getattr(entry, "is_number", False) for entry in expected + given):
        return False
    return any(all(_differ(a, b) for b in given) for a in expected)


def _differ(a: Any, b: Any) -> bool:
    try:
        gap = abs((a - b).evalf(strict=True))
        tolerance = RELATIVE_ERROR if a.has(sympy.Float) or b.has(sympy.Float) else 0
        return bool(gap > tolerance * abs(a.evalf()))
    except (ArithmeticError, TypeError, ValueError):
        # The gap cannot be told from zero, or is undefined, as between infinities.
        return False
