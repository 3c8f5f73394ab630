"""What an answer's text stands for, as far as that can be told without a computer algebra system."""

import functools
import re
from dataclasses import dataclass
from fractions import Fraction

from verl_arena.reward_fns.answers.clock import same_time
from verl_arena.reward_fns.answers.spelling import plain_symbols
from verl_arena.reward_fns.answers.synonyms import standard_symbols
from verl_arena.reward_fns.answers.units import split_unit, unit_by_sign, units_differ, with_letter_as_unit

# A decimal stands for an exact value when they agree to this many places and are also this close in ratio.
DECIMAL_PLACES = 6
RELATIVE_ERROR = 1e-4

# Longer answers are compared as they stand, which bounds the cost of the patterns below.
_LONGEST = 400

DIGITS = r"(?:[1-9]\d{0,2}(?:(?:,\\! ?|\{,\}|\\,|,)\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
RATIO = r"\\[dt]?frac ?(?:\{ ?-?\d+ ?\}|\d) ?(?:\{ ?\d+ ?\}|\d)|\d+ ?/ ?\d+(?!\.?\d)"

_STYLE = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|math(?:bf|rm)|mbox|boldsymbol) ?\{([^{}]*)\}")
_SPACE = re.compile(r"\\\\|\\[,;:! ]|\\q?quad|\\displaystyle|\\(?:left|right)(?![a-z])|~")
_WRAPPING = re.compile(r"\\?\$|[€£¥]|(?<!\\)\\[()\[\]]|(?<![\w)])\*\*|\*\*(?![\w(]|-\d)")
_POWER = r"[eE](?P<power>[-+]?\d{1,3})| ?(?:\\times|\\cdot|[x*]) ?10 ?(?:\^|\*\*)[{(]? ?(?P<tens>[-+]?\d{1,3}) ?[})]?"
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?(?:(?:(?P<whole>\d+)(?: |(?=\\)))?(?P<ratio>{RATIO})|(?P<digits>{DIGITS})(?:{_POWER})?)"
    r"(?P<percent> ?\\?%| percent)?(?: ?(?:°|\^\\circ|\^\{\\circ\}))?"
)
_IN_BASE = re.compile(r"\(?(?P<digits>-?[\dA-F.]+)\)?(?:_\{?(?P<base>\d+)\}?)?")
_SEPARATOR = re.compile(r" ?; ?|,? and |, ")


@dataclass(frozen=True)
class Number:
    value: Fraction
    decimal: bool
    percent: bool


def bare(answer: str) -> str:
    """The answer without maths delimiters, bold marks, currency signs, a closing full stop or a unit."""
    return _value_and_unit(answer)[0]


@functools.lru_cache(maxsize=256)
def _value_and_unit(answer: str) -> tuple[str, str]:
    text = " ".join(answer.split())
    if len(text) > _LONGEST:
        return text, ""
    text = _WRAPPING.sub("", plain_symbols(text)).strip().removesuffix(".").removesuffix("。").rstrip()
    if (whole := _STYLE.fullmatch(text)) and re.search(r"\d", whole[1]):
        text = whole[1].strip()
    value, unit = split_unit(text)
    return value, f"{unit_by_sign(answer)} {unit}"


def _unstyled(text: str) -> str:
    """Return the text without fonts and spacing commands, and with each symbol in its standard spelling."""
    if len(text) > _LONGEST:
        return text
    text = _STYLE.sub(r"\1", standard_symbols(text))
    return _SPACE.sub(lambda space: space[0] if space[0] == "\\\\" else "", text).strip()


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
    """Tell whether two answers agree, or return None when it takes algebra to tell."""
    if max(len(a), len(b)) > _LONGEST:
        return True if _tight(a) == _tight(b) else None
    if _are_equal_lists(a, b):
        return True
    a, b = with_letter_as_unit(a, _value_and_unit(b)[1]), with_letter_as_unit(b, _value_and_unit(a)[1])
    if units_differ(_value_and_unit(a)[1], _value_and_unit(b)[1]):
        return False
    as_times = same_time(_time_text(a), _time_text(b))
    if as_times is not None:
        return as_times
    x, y = number(a), number(b)
    if x and y:
        return equal_numbers(x, y)
    first, second = _unstyled(bare(a)), _unstyled(bare(b))
    if first and _tight(first) == _tight(second):
        return True
    if _is_set_and_pair(first, second) or _is_set_and_pair(second, first):
        return False
    if _is_word(first) and _is_word(second):
        return _equal_words(first, second, is_styled=bool(_STYLE.search(a + b)))
    return _equal_in_base(_tight(first), _tight(second))


def _are_equal_lists(a: str, b: str) -> bool:
    """Compare item by item, so that each item may have a unit, as in `3 (boys); 4 (girls)`."""
    first, second = _SEPARATOR.split(a), _SEPARATOR.split(b)
    are_items = all(item.count("(") == item.count(")") for item in first + second)
    return are_items and len(first) == len(second) > 1 and all(map(equal, first, second))


def _time_text(answer: str) -> str:
    """Return the answer's value, with its a.m. or p.m. but no other unit."""
    value, unit = _value_and_unit(answer)
    half = _unstyled(unit)
    return _unstyled(value) + (half if re.fullmatch(r"[ap]\.?m\.?", half, re.IGNORECASE) else "")


def _equal_words(first: str, second: str, is_styled: bool) -> bool | None:
    """Compare two runs of letters, which may be words, names of variables, or products of variables."""
    is_option = first.startswith("(") or second.startswith("(")
    first, second = first.strip("()"), second.strip("()")
    shortest = min(len(first), len(second))
    if shortest == 1:
        return first.lower() == second.lower() if is_option else first == second
    if is_styled or shortest > 3:
        # Algebra would read a word as a product of letters, and so accept its anagrams.
        return first.lower() == second.lower()
    if first.lower() == second.lower() and re.fullmatch(r"no|(?=.*[aeiou])...", first.lower()):
        return True
    # Capitals such as ABC name an order or a figure.
    return False if first.isupper() and second.isupper() else None


def _equal_in_base(first: str, second: str) -> bool | None:
    """Compare numbers of which one names its base, as `52_8` does. The other may leave the base out."""
    a, b = _IN_BASE.fullmatch(first), _IN_BASE.fullmatch(second)
    if not (a and b and (a["base"] or b["base"])) or not re.search(r"\d", a["digits"]):
        return None
    return a["digits"] == b["digits"] and len({a["base"], b["base"]} - {None}) == 1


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
