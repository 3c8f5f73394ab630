"""The unit after a number. An answer may leave it out, but may not give another."""

import re
from collections import Counter

# Words that change or hedge the number beside them, so are neither a unit nor harmless prose.
QUALIFIER = re.compile(
    r"\b(?:not|or|minus|negative|plus|half|halves|thirds?|twice|squared|cubed|factorial|sqrt|root|pi|theta|alpha"
    r"|beta|sin|cos|tan|log|(?:hundred|thousand|[a-z]{1,5}illion)(?:th)?s?|(?:four|fif|six|seven|eigh|nin|ten)ths"
    r"|below zero|than \W*\d+|at least|at most)\b|n't\b|(?-i:\{ ?[a-cefi-kn-ru-z] ?\})"
    r"|[或不非半十百万萬亿億兆만억]|千(?![米克瓦])|以[上下]",
    re.IGNORECASE,
)

_SPELLINGS = (
    "mm millimeter 毫米; cm centimeter 厘米; dm decimeter 分米; m meter 米; km kilometer 千米 公里; nm nanometer; "
    "in inch; ft foot feet; yd yard; mi mile; ha hectare; mg milligram 毫克; g gram 克; kg kilogram kilo 千克 公斤; "
    "lb pound; oz ounce; ton tonne 吨; ml milliliter 毫升; l liter 升; gal gallon; qt quart; tsp teaspoon; "
    "tbsp tablespoon; ms millisecond; s sec second 秒; min minute 分钟; h hr hour 小时; day 天; wk week; mo month; "
    "yr year; celsius; fahrenheit; k kelvin; dollar usd buck; cent penny; euro eur; yuan 元; rad radian; "
    "deg degree 度; n newton; kn kilonewton; j joule; kj kilojoule; cal calorie; kcal kilocalorie; w watt; "
    "kw kilowatt; v volt; amp ampere; ohm; hz hertz; khz kilohertz; pa pascal; kpa kilopascal; mol mole; "
    "person people; child children; man men; woman women"
)
_NAMES = {name: names.split()[0] for names in _SPELLINGS.split(";") for name in names.split()}
_FILLERS = {"a", "an", "the", "of", "each", "total", "unit", "percent"}

_UNSPACED = "\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af"
_IN_TEXT = r"\\(?:text\w*|mathrm|mbox) ?\{"
_DEGREE = r"(?:°|\^ ?\\circ|\^ ?\{\\circ\}|\\degree)"
_POWER = r"(?:\^\{-?[123]\}|\^[23])"
_GAP = r"(?:\\[,; ]|[ ~])"
# Other short runs of letters may be products of variables.
_SHORT = r"(?:[cdkmn]m|[km]g|m[lL]|ft|yds?|hrs?|lbs?|oz|[km]ph|sq|cc|k?Hz|k[JWN]|m(?=/s))"
_WORD = r"(?:(?=[a-zA-Z]*[aeiouAEIOU])[a-zA-Z]{3,}|[A-Z]{2,}s)"
_PATTERNS = (
    re.compile(rf"(?:{_DEGREE}(?:\\[,; ]| )?(?:[CF]|{_IN_TEXT} ?[CF]\}})|{_IN_TEXT} ?°[CF]\}}|[℃℉])$"),
    # A label in brackets, as in `14 (pencils)`.
    re.compile(
        rf"(?:{_GAP}|(?P<styled>{_IN_TEXT} ?))\((?:{_WORD}|{_SHORT}|[mgsL°%])(?:[ /.'-]+[a-zA-Z]+)*"
        rf"(?:{_POWER}|[23CF.])?\)(?(styled)\}})$"
    ),
    re.compile(rf"(?:(?: ?/| ?\\cdot)? ?{_IN_TEXT}(?:[a-zA-Z{_UNSPACED} ./'~-]|\\[,; ]|{_POWER})+\}}{_POWER}?)+$"),
    re.compile(
        rf"(?<=[\d}}%])(?:{_GAP}+(?:{_WORD}|{_SHORT})|[ckm]m|kg|m[lL]|mph|lbs?|ft)(?:(?:\.? |/)[a-zA-Z]+)*{_POWER}?$"
    ),
    re.compile(rf"(?<=[\d}}%]) ?[{_UNSPACED}][{_UNSPACED}/]*$"),
)
_LETTER = re.compile(rf"(?<=[\d}}]){_GAP}*([a-zA-Z])({_POWER}?)$")

_REWRITES = (
    (rf"{_IN_TEXT}|[{{}}().~']|\\[,; ]|\\cdot", " "),
    (r"(?:°|\^ *\\circ|\\degree|degrees?) *(?:celsius|c)\b|℃|\bcelsius", "deg celsius"),
    (r"(?:°|\^ *\\circ|\\degree|degrees?) *(?:fahrenheit|f)\b|℉|\bfahrenheit", "deg fahrenheit"),
    (r"°", "deg"),
    (r"\bmph\b", "mi/h"),
    (r"\bk(?:ph|mh|mph)\b", "km/h"),
    (r"\bcc\b", "cm^3"),
    (r"\bper\b|每|\ban?(?= (?:hour|day|week|month|year))", "/"),
    (r"(?:\bsquare\b|\bsq\b|平方) *(\w+)", r"\1^2"),
    (r"(?:\bcubic\b|\bcu\b|立方) *(\w+)", r"\1^3"),
    (r"(met|lit)re", r"\1er"),
)
_SIGNS = {r"\\\$": "dollar", "€": "euro", "£": "pound", rf"{_DEGREE}\W*$": "degree"}


def split_unit(text: str) -> tuple[str, str]:
    """Return the value, and its unit as it is written or else no text."""
    unit = ""
    for pattern in _PATTERNS:
        found = pattern.search(text)
        if found and re.search(r"\d|\\pi", text[: found.start()]) and not QUALIFIER.search(found[0]):
            unit = f"{found[0]} {unit}"
            text = re.sub(r"(?:\\[,;:]?|[ ~])+$", "", text[: found.start()])
            text += "\\%" if re.search("percent|%", found[0]) and not text.endswith("%") else ""
    return text, unit.strip()


def unit_by_sign(answer: str) -> str:
    """Return the unit that a currency or degree sign gives. A bare $ may be a maths delimiter, and says nothing."""
    return next((name for sign, name in _SIGNS.items() if re.search(sign, answer)), "")


def with_letter_as_unit(answer: str, other_unit: str) -> str:
    """Mark the `m` of `5 m` as a unit if the other answer has that unit. Otherwise it may be a variable."""
    letter = _LETTER.search(answer)
    if letter and _NAMES.get(letter[1].lower()) in _powers(other_unit):
        return rf"{answer[: letter.start()]}\text{{{letter[1]}}}{letter[2]}"
    return answer


def units_differ(first: str, second: str) -> bool:
    """Tell whether each unit says something that the other does not, as `km east` and `km west` do.

    `clips` and `paper clips` do not differ, and nor do `dollars` and `dollars per day`.
    """
    a, b = _powers(first).items(), _powers(second).items()
    return not (a <= b or b <= a)


def _powers(unit: str) -> Counter[str]:
    """Return the power of each word in a unit, under its standard name."""
    # The capital is all that tells MW from mW.
    text = re.sub(r"\bM(?=(?:[WJVNgm]|Pa|Hz)\b)", "mega", unit).lower()
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    powers: Counter[str] = Counter()
    for place, part in enumerate(text.split("/")):
        for word, power in re.findall(r"([^\W\d]+)(?: *\^ *(?=-?\d))?(-?\d)?", part):
            if word.removesuffix("s") not in _FILLERS:
                powers[_name(word)] = int(power or 1) * (-1 if place else 1)
    return powers


def _name(word: str) -> str:
    """Return a known unit's standard name, or else a stem that a word shares with its plural."""
    singulars = (word, word.removesuffix("s"), word.removesuffix("es"), re.sub("ies$", "y", word))
    known = next((_NAMES[singular] for singular in singulars if singular in _NAMES), None)
    return known or re.sub(r"(?<=..)(?:ies?|ves?|fe?s?|es?|ys?|s+(?:es)?)$", "", word)
