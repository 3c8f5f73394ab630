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


def _is_same_word(answer: str, entry: Entry) -> bool:
    return answer.removesuffix(".").lower() == str(entry["answer"]).lower()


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
    # Its scorer accepts any text.
    "game_of_life_halting": _is_same_word,
    # Its scorer reads the first digits in the answer, without their sign.
    "gsm_symbolic": _is_same_number,
    # Its scorer accepts another candidate that is within 0.01.
    "number_format": _is_same_number,
    # Its scorer accepts numbers that are off by 1, and a list of NaN.
    "number_sorting": _is_same_list,
    # Its scorer accepts any four numbers that make 24.
    "puzzle24": _makes_24,
}
