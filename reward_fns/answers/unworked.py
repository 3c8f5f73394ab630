"""Telling a calculation from its result. By value alone, a copy of the question `17+25` would be a right answer."""

import re

from verl_arena.reward_fns.answers.values import bare, number

_SPACING = re.compile(r"\\(?:left|right|[,;:! ])|\s")
_FRACTION = re.compile(r"\\[dt]?frac|/")
_OPERATOR = r"[-+*x]|\\(?:times|cdot|div)"
_ARITHMETIC = re.compile(rf"(?:[\d.,(){{}}\[\]^]|{_OPERATOR}|{_FRACTION.pattern})+")
# An operator or a bracket after an operand, which leaves out a sign and a power.
_OPERATION = re.compile(rf"[\d)}}\]](?:{_OPERATOR}|\()|\)\d")


def is_unworked(gold: str, answer: str) -> bool:
    """Tell whether the gold is a number and the answer is a sum, a product or a division that is yet to be done."""
    if number(gold) is None:
        return False
    text = _SPACING.sub("", bare(answer).rpartition("=")[2])
    if stated := number(text):
        is_whole = stated.value.denominator == 1
        return is_whole and bool(_FRACTION.search(text)) and not _FRACTION.search(gold)
    if number(answer) or not _ARITHMETIC.fullmatch(text):
        return False
    return bool(_OPERATION.search(text) or len(_FRACTION.findall(text)) > 1)
