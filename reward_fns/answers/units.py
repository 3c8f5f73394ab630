"""The unit after a number. An answer may leave it out, but may not give another."""

import re
from collections import Counter

# Words that change or hedge the number beside them, so are neither a unit nor harmless prose.
QUALIFIER = re.compile(
    r"\b(?:not|or|minus|negative|plus|half|halves|thirds?|twice|squared|cubed|factorial|sqrt|root|pi|theta|alpha"
    r"|beta|sin|cos|tan|log|hundred|thousand|[mb]illion|than \W*\d+|at least|at most)\b|n't\b|\{[ie]\}"
    r"|[或不非半十百万萬亿億兆만억]|千(?![米克瓦])|以[上下]",
    re.IGNORECASE,
)

_UNSPACED = "\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af"
_IN_TEXT = r"\\(?:text\w*|mathrm|mbox) ?\{"
_DEGREE = r"(?:°|\^ ?\\circ|\^ ?\{\\circ\}|\\degree)"
_PATTERNS = (
    re.compile(rf"(?:{_DEGREE}(?:\\[,; ]| )?(?:[CF]|{_IN_TEXT} ?[CF]\}})|{_IN_TEXT} ?°[CF]\}}|[℃℉])$"),
    re.compile(rf"(?: ?/? ?{_IN_TEXT}[a-zA-Z{_UNSPACED} ./'-]+\}}(?:\^\{{?[23]\}}?)?)+$"),
    re.compile(
        r"(?<=[\d}%]) (?:(?=\w*[aeiou])[a-zA-Z]{3,}|[ckm]m|[km][gl]|ft|hrs?|lbs?|oz|mph|m(?=/s))"
        r"(?:[ /][a-zA-Z]+)*(?:\^\{?[23]\}?)?$"
    ),
    re.compile(rf"(?<=[\d}}%]) ?[{_UNSPACED}][{_UNSPACED}/]*$"),
)

_SPELLINGS = (
    "mm millimeter 毫米; cm centimeter 厘米; dm decimeter 分米; m meter 米; km kilometer 千米 公里; in inch inches; "
    "ft foot feet; yd yard; mi mile; mg milligram 毫克; g gram 克; kg kilogram 千克 公斤; lb pound; oz ounce; "
    "ton tonne 吨; ml milliliter 毫升; l liter 升; gal gallon; ms millisecond; s sec second 秒; min minute 分钟; "
    "h hr hour 小时; day 天; week; month; yr year; celsius; fahrenheit; kelvin; dollar usd; cent; euro eur; "
    "yuan 元; rad radian; deg degree 度"
)
_NAMES = {name: names.split()[0] for names in _SPELLINGS.split(";") for name in names.split()}
_REWRITES = (
    (rf"{_IN_TEXT}|[{{}}.]|\\[,; ]", " "),
    (r"(?:°|\^ *\\circ|\\degree|degrees?) *(?:celsius|c)\b|℃", "celsius"),
    (r"(?:°|\^ *\\circ|\\degree|degrees?) *(?:fahrenheit|f)\b|℉", "fahrenheit"),
    (r"\bmph\b", "mi/h"),
    (r"\bper\b|每", "/"),
    (r"(?:\bsquare|\bsq|平方) *(\w+)", r"\1^2"),
    (r"(?:\bcubic|立方) *(\w+)", r"\1^3"),
    (r"(met|lit)re", r"\1er"),
)
_SIGNS = {"\\$": "dollar", "€": "euro"}


def split_unit(text: str) -> tuple[str, str]:
    """The value, and its unit as it is written or else no text."""
    unit = ""
    for pattern in _PATTERNS:
        found = pattern.search(text)
        if found and re.search(r"\d|\\pi", text[: found.start()]) and not QUALIFIER.search(found[0]):
            unit = f"{found[0]} {unit}"
            text = re.sub(r"(?:\\[,;:]?|[ ~])+$", "", text[: found.start()])
            text += "\\%" if "percent" in found[0] else ""
    return text, unit.strip()


def currency_of(answer: str) -> str:
    """A bare $ may be a maths delimiter, and says nothing."""
    return next((name for sign, name in _SIGNS.items() if sign in answer), "")


def units_differ(first: str, second: str) -> bool:
    """Only known units can differ: `clips` and `paper clips` do not, and nor do `dollars` and `dollars per day`."""
    a, b = _powers(first), _powers(second)
    if not a or not b:
        return False
    return not (a.items() <= b.items() or b.items() <= a.items())


def _powers(unit: str) -> Counter[str] | None:
    """Of each known unit. None if a word is no such unit."""
    text = unit.lower()
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    powers: Counter[str] = Counter()
    for place, part in enumerate(text.split("/")):
        for word, power in re.findall(r"([^\W\d]+) *(?:\^ *(\d))?", part):
            name = _NAMES.get(word) or _NAMES.get(word.removesuffix("s"))
            if name is None:
                return None
            powers[name] += int(power or 1) * (-1 if place else 1)
    return powers
