"""Sets of real numbers, whether written as intervals, as inequalities or in set-builder form."""

import re
from dataclasses import dataclass
from typing import Any

import sympy
from sympy.logic.boolalg import Boolean

from verl_arena.reward_fns.answers.parsing import parse

_RELATION = re.compile(r"[<>]|\\(?:[lg]eq?(?:slant)?|[lg]t|neq?)(?![a-z])")
_BUILDER = re.compile(r"\\?\{ ?[a-z] ?(?:\\in ?\\mathbb ?\{?R\}?)? ?(?:\||:|\\mid|\\colon)(?P<condition>.*?)\\?\}")
_MEMBER = re.compile(r"^[a-z] ?\\in(?![a-z]) ?")
_REALS = re.compile(r"\\mathbb ?\{?R\}?")
_OR = re.compile(r",? ?(?:\\text\w* ?\{ ?or ?\}|\bor\b|\\(?:lor|vee|cup)(?![a-z])|或)")
_AND = re.compile(r",? ?(?:\\text\w* ?\{ ?and ?\}|\band\b|\\(?:land|wedge|cap)(?![a-z])|且)")
_WITHOUT = re.compile(r"\\setminus|\\backslash|(?<=\}) ?-(?= ?\\\{)")
_SPACING = re.compile(r"\\(?:left|right|middle|q?quad)(?![a-z])|\\[,;! ]")
_INTERVAL = re.compile(r"([(\[])([^,]+),([^,]+)([)\]])")


@dataclass(frozen=True)
class Region:
    numbers: Any
    """A sympy set."""
    variable: str | None
    """The name in a condition such as `x > 1`. An interval has none."""

    def matches(self, other: "Region") -> bool:
        return self.numbers == other.numbers and len({self.variable, other.variable} - {None}) <= 1


def describes_region(latex: str) -> bool:
    return bool(_RELATION.search(latex) or _WITHOUT.search(latex) or _REALS.search(latex) or "\\cup" in latex)


def region_of(latex: str) -> Region | None:
    """Return None for anything but a set of numbers or a condition on one variable."""
    latex = _SPACING.sub(" ", latex).strip()
    if (builder := _BUILDER.fullmatch(latex)) and "\\cup" not in latex:
        latex = builder["condition"]
    variables: set[Any] = set()
    try:
        alternatives = [_all_of(part, variables) for part in _OR.split(latex)]
        return (
            Region(sympy.Union(*alternatives), min(map(str, variables), default=None)) if len(variables) <= 1 else None
        )
    except (ValueError, TypeError, NotImplementedError):
        return None


def _all_of(latex: str, variables: set[Any]) -> Any:
    return sympy.Intersection(*(_piece(part.strip(), variables) for part in _AND.split(latex)))


def _piece(latex: str, variables: set[Any]) -> Any:
    latex = _MEMBER.sub("", latex)
    kept, *removed = _WITHOUT.split(latex, maxsplit=1)
    if removed:
        return _piece(kept.strip(), variables) - _piece(removed[0].strip(), variables)
    if builder := _BUILDER.fullmatch(latex):
        return _all_of(builder["condition"], variables)
    if _REALS.fullmatch(latex):
        return sympy.Interval(-sympy.oo, sympy.oo)
    if ends := _INTERVAL.fullmatch(latex):
        low, high = _number(parse(ends[2])), _number(parse(ends[3]))
        if low >= high:
            raise ValueError("a pair, and no interval")
        return sympy.Interval(low, high, ends[1] == "(", ends[4] == ")")
    value = parse(latex)
    if isinstance(value, sympy.FiniteSet):
        return sympy.FiniteSet(*map(_number, value))
    if not isinstance(value, Boolean) or len(value.free_symbols) != 1 or value.is_Symbol:
        raise ValueError("no condition on one variable")
    variables |= value.free_symbols
    if not all(is_solved(relation) for relation in value.atoms(sympy.core.relational.Relational)):
        # Or else the question itself, written out again, would pass for its solution.
        raise ValueError("not solved for the variable")
    exact = value.xreplace({number: _number(number) for number in value.atoms(sympy.Float)})
    return sympy.Intersection(*(relation.as_set() for relation in sympy.And.make_args(exact)))


def is_solved(relation: Any) -> bool:
    """Tell whether a relation has a variable alone on one side, and a number on the other."""
    return any(side.is_Symbol and not other.free_symbols for side, other in (relation.args, relation.args[::-1]))


def _number(value: Any) -> Any:
    if not getattr(value, "is_number", False):
        raise ValueError("no number")
    return sympy.Rational(str(value)) if value.is_Float else sympy.simplify(value)
