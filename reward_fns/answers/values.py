"""What an answer's text stands for, as far as that can be told without a computer algebra system."""

import re
from dataclasses import dataclass
from fractions import Fraction

from verl_arena.reward_fns.answers.spelling import plain_symbols
from verl_arena.reward_fns.answers.units import currency_of, split_unit, units_differ

# A decimal stands for an exact value when they agree to this many places and are also this close in ratio.
DECIMAL_PLACES = 6
RELATIVE_ERROR = 1e-4

# Longer answers are compared as they stand, which bounds the cost of the patterns below.
_LONGEST = 400

DIGITS = r"(?:\d{1,3}(?:(?:,\\! ?|\{,\}|\\,|,)\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
RATIO = r"\\[dt]?frac ?(?:\{ ?-?\d+ ?\}|\d) ?(?:\{ ?\d+ ?\}|\d)|\d+ ?/ ?\d+(?!\.?\d)"

_STYLE = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|math(?:bf|rm)|mbox|boldsymbol) ?\{([^{}]*)\}")
_SPACE = re.compile(r"\\\\|\\[,;:! ]|\\q?quad|\\displaystyle|\\(?:left|right)(?![a-z])|~")
_WRAPPING = re.compile(r"\\?\$|[€£¥]|(?<!\\)\\[()\[\]]|(?<![\w)])\*\*|\*\*(?![\w(]|-\d)")
_POWER = r"[eE](?P<power>[-+]?\d{1,3})| ?(?:\\times|\\cdot|[x*]) ?10 ?(?:\^|\*\*)[{(]? ?(?P<tens>[-+]?\d{1,3}) ?[})]?"
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?(?:(?:(?P<whole>\d+)(?: |(?=\\)))?(?P<ratio>{RATIO})|(?P<digits>{DIGITS})(?:{_POWER})?)"
    r"(?P<percent> ?\\?%| percent)?(?: ?(?:°|\^\\circ|\^\{\\circ\}))?"
)
# A base, or a half of the day. Either may be left out, but math-verify also ignores a wrong one.
_SUFFIX = re.compile(r"\d_\{?(\d+)\}?$|\d[^\d]{0,9}\b([ap])\.?m\b[.}]*$")


@dataclass(frozen=True)
class Number:
    value: Fraction
    decimal: bool
    percent: bool


def bare(answer: str) -> str:
    """The answer without maths delimiters, bold marks, currency signs, a closing full stop or a unit."""
    return _value_and_unit(answer)[0]


def _value_and_unit(answer: str) -> tuple[str, str]:
    text = " ".join(answer.split())
    if len(text) > _LONGEST:
        return text, ""
    text = _WRAPPING.sub("", plain_symbols(text)).strip().removesuffix(".").removesuffix("。").rstrip()
    if (whole := _STYLE.fullmatch(text)) and re.search(r"\d", whole[1]):
        text = whole[1].strip()
    value, unit = split_unit(text)
    return value, unit or currency_of(answer)


def _unstyled(answer: str) -> str:
    """`bare`, and also without fonts, spacing commands and the choice of fraction command."""
    text = _STYLE.sub(r"\1", bare(answer))
    text = _SPACE.sub(lambda space: space[0] if space[0] == "\\\\" else "", text)
    return re.sub(r"\\[dt]frac", r"\\frac", text).strip()


def number(answer: str) -> Number | None:
    """The value of an integer, a decimal, a percentage or a ratio of integers; None for anything else."""
    if len(answer) > _LONGEST:
        return None
    match = _NUMBER.fullmatch(_STYLE.sub(r"\1", bare(answer)).strip())
    if match is None:
        return None
    if match["ratio"]:
        top, bottom = re.findall(r"(?<=\{) ?-?\d+|\d" if "frac" in match["ratio"] else r"\d+", match["ratio"])
        if int(bottom) == 0:
            return None
        value = Fraction(int(top), int(bottom))
        if match["whole"] and not 0 < value < 1:
            return None
        value += int(match["whole"] or 0)
    else:
        value = Fraction(re.sub(r"[^\d.]", "", match["digits"]))
        value *= Fraction(10) ** int(match["power"] or match["tens"] or 0)
    return Number(-value if match["sign"] == "-" else value, "." in match[0], bool(match["percent"]))


def equal(a: str, b: str) -> bool | None:
    """Whether two answers agree, or None when it takes algebra to tell."""
    suffixes = [_SUFFIX.search(text[-30:].lower()) for text in (a, b)]
    if len({suffix.groups() for suffix in suffixes if suffix}) > 1:
        return False
    if units_differ(_value_and_unit(a)[1], _value_and_unit(b)[1]):
        return False
    x, y = number(a), number(b)
    if x and y:
        return equal_numbers(x, y)
    first, second = _unstyled(a), _unstyled(b)
    if _is_set_and_pair(first, second) or _is_set_and_pair(second, first):
        return False
    if _is_word(first) and _is_word(second) and (_STYLE.search(a + b) or min(len(first), len(second)) > 3):
        # Algebra would read a word as a product of letters, and so accept its anagrams.
        return first.strip("()").lower() == second.strip("()").lower()
    return True if first and _tight(first) == _tight(second) else None


def _is_set_and_pair(listed: str, bracketed: str) -> bool:
    """math-verify takes `\\{3,8\\}` for the pair or the interval `(3,8)`."""
    is_set = re.fullmatch(r"\\\{[^|:(\[]*,[^|:(\[]*\\\}", listed) and not re.search(r"\\(?:mid|colon|cup)", listed)
    return bool(is_set and re.fullmatch(r"[(\[].*,.*[)\]]", bracketed))


def _is_word(text: str) -> bool:
    return text.strip("()").replace(" ", "").isalpha()


def _tight(text: str) -> str:
    # The space in the mixed number `1 1/2` carries meaning.
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def equal_numbers(x: Number, y: Number) -> bool:
    readings = [(x.value, y.value)]
    if x.percent != y.percent:
        readings.append((x.value / 100, y.value) if x.percent else (x.value, y.value / 100))
    return any(a == b or ((x.decimal or y.decimal) and _rounds_to(a, b)) for a, b in readings)


def _rounds_to(a: Fraction, b: Fraction) -> bool:
    return round(a, DECIMAL_PLACES) == round(b, DECIMAL_PLACES) and abs(a - b) / max(abs(a), abs(b)) <= RELATIVE_ERROR
