"""Our own checks for the reasoning-gym tasks whose scorers give full marks to wrong answers."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

from verl_arena.reward_fns.answers.values import equal, number

Entry = Mapping[str, Any]

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_PROBABILITY_ERROR = 1e-3
"""Relative, so that a probability may be rounded to four significant digits."""
_ROOT_ERROR = 1.5e-4
"""A root has four decimal places, and may be rounded either way."""
_DURATION = re.compile(r"(?:(\d+)(?: days?,? ?|$))?(?:(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?)?")


def _is_same_text(answer: str, entry: Entry) -> bool:
    given, expected = (str(text).lower().removesuffix(".").split() for text in (answer, entry["answer"]))
    return given == expected


def _is_same_duration(answer: str, entry: Entry) -> bool:
    return _seconds(answer) == _seconds(entry["answer"])


def _seconds(duration: str) -> Fraction:
    """Read a duration such as `5 days`, `06:09` or `2 days, 01:04:30.5`."""
    found = _DURATION.fullmatch(duration)
    if not found:
        raise ValueError("no duration")
    days, hours, minutes, seconds = (Fraction(part or 0) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _has_same_roots(answer: str, entry: Entry) -> bool:
    given, expected = (sorted(map(float, text.strip('"').split(","))) for text in (answer, entry["answer"]))
    return len(given) == len(expected) and all(abs(a - b) < _ROOT_ERROR for a, b in zip(given, expected, strict=True))


def _is_same_fraction(answer: str, entry: Entry) -> bool:
    """The fraction has to be in its lowest terms, as the gold is."""
    return _is_same_number(answer, entry) and re.findall(r"\d+", answer) == re.findall(r"\d+", entry["answer"])


def _is_same_number(answer: str, entry: Entry) -> bool:
    return equal(entry["answer"], answer) is True


def _is_same_probability(answer: str, entry: Entry) -> bool:
    given = number(answer)
    if given is None:
        return False
    probability = given.value / 100 if given.percent else given.value
    return math.isclose(probability, Fraction(entry["answer"]), rel_tol=_PROBABILITY_ERROR)


def _is_same_list(answer: str, entry: Entry) -> bool:
    given, expected = (ast.literal_eval(text) for text in (answer, entry["answer"]))
    return isinstance(given, list) and list(map(float, given)) == list(map(float, expected))


def _makes_24(answer: str, entry: Entry) -> bool:
    used = sorted(map(int, re.findall(r"\d+", answer)))
    return used == sorted(entry["metadata"]["numbers"]) and _value(ast.parse(answer, mode="eval").body) == 24


def _value(node: ast.expr) -> Fraction:
    """Work out a sum of whole numbers exactly."""
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return Fraction(node.value)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return -_value(node.operand)
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return Fraction(_OPERATORS[type(node.op)](_value(node.left), _value(node.right)))
    raise ValueError("not plain arithmetic")


CHECKS: dict[str, Callable[[str, Entry], bool]] = {
    # Its scorer accepts any start of the gold's digits, such as 0.
    "coin_flip": _is_same_probability,
    # Its scorer reads the first fraction of several.
    "fraction_simplification": _is_same_fraction,
    # Its scorer accepts any text.
    "game_of_life_halting": _is_same_text,
    # Its scorer reads the first digits in the answer, without their sign.
    "gsm_symbolic": _is_same_number,
    # Its scorer ignores what follows the gold.
    "letter_jumble": _is_same_text,
    # Its scorer accepts another candidate that is within 0.01.
    "number_format": _is_same_number,
    # Its scorer accepts numbers that are off by 1, and a list of NaN.
    "number_sorting": _is_same_list,
    # Its scorer skips what it cannot read, and so accepts a hedge.
    "polynomial_equations": _has_same_roots,
    # Its scorer accepts any four numbers that make 24.
    "puzzle24": _makes_24,
    # Its scorer ignores what follows the gold.
    "spell_backward": _is_same_text,
    # Its scorer ignores a sign, and what follows the first number of days.
    "time_intervals": _is_same_duration,
}
