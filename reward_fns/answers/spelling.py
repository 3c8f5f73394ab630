"""Plain text and Unicode as LaTeX, where math-verify would misread them."""

import re
import unicodedata

_SYMBOLS = {
    "\N{MINUS SIGN}": "-",
    "×": "\\times ",
    "·": "\\cdot ",
    "÷": "/",
    "π": "\\pi ",
    "∞": "\\infty ",
    "≤": "\\le ",
    "≥": "\\ge ",
    "≠": "\\neq ",
    "∪": "\\cup ",
    "∈": "\\in ",
    "ℝ": "\\mathbb{R}",
    "\N{FRACTION SLASH}": "/",
}
_RAISED = re.compile("[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_WIDE_OR_FRACTION = re.compile("[\uff01-\uff5e]|(?P<fraction>[¼-¾⅐-⅞])")
_MIXED = re.compile(
    r"(?<![\w.^/}])(\d+)(?: (\d+)/(\d+)(?![\d.])| ?\\[dt]?frac ?(?:\{(\d+)\}|(\d)) ?(?:\{(\d+)\}|(\d)))"
)
_REPEATING = re.compile(r"(?<![\d.])(\d*)\.(\d*)\\overline ?\{(\d+)\}")
_TO_LATEX = [
    (r"\*\*", "^"),
    (r"<=", r"\\le "),
    (r">=", r"\\ge "),
    (r"!=(?= ?-?\d)(?<![\d)]!=)", r"\\neq "),
    (r"(?<![\\a-z])(?:inf(?:inity)?|oo)(?![a-z])", r"\\infty"),
    (r"(?<=[)\]]) ?U ?(?=[(\[])", r"\\cup "),
    # `2e-1` may be twice Euler's number less 1, and these may not.
    (r"(?<![\w.])(\d+\.\d+|1|\d+(?=[eE]\d))[eE]\+?(-?\d+)", r"(\1\\times 10^{\2})"),
    (r"(?<![\\a-z])(sqrt|pi|sin|cos|tan|log|ln|exp)(?![a-z])", r"\\\1"),
    (r"√ ?(\d+|[a-z])", r"\\sqrt{\1}"),
    (r"√", r"\\sqrt"),
    (r"\^ ?(-\d+|\d\d+)", r"^{\1}"),
    (r"\\frac ?\\pi ?(\d)", r"\\frac{\\pi}{\1}"),
]
_BEFORE_BRACKET = re.compile(r"(\\sqrt|\\exp|\^) ?(?:\\left)?\(")


def plain_symbols(text: str) -> str:
    """Full-width digits, raised digits, fractions such as ½, and operators."""

    def narrow(found: re.Match[str]) -> str:
        return (" " if found["fraction"] else "") + unicodedata.normalize("NFKC", found[0])

    text = _RAISED.sub(lambda found: "^{" + unicodedata.normalize("NFKC", found[0]) + "}", text)
    return " ".join(_WIDE_OR_FRACTION.sub(narrow, text).translate(str.maketrans(_SYMBOLS)).split())


def as_latex(text: str) -> str:
    text = _MIXED.sub(_sum_of_parts, _REPEATING.sub(_as_fraction, text))
    for pattern, replacement in _TO_LATEX:
        text = re.sub(pattern, replacement, text)
    for opening in reversed(list(_BEFORE_BRACKET.finditer(text))):
        text = _with_braces(text, opening)
    return text


def _as_fraction(decimal: re.Match[str]) -> str:
    whole, fixed, period = decimal.groups()
    top = int(whole + fixed + period) - int(whole + fixed or 0)
    return f"(\\frac{{{top}}}{{{'9' * len(period)}{'0' * len(fixed)}}})"


def _sum_of_parts(mixed: re.Match[str]) -> str:
    whole, top, bottom = filter(None, mixed.groups())
    return f"({whole}+\\frac{{{top}}}{{{bottom}}})" if int(top) < int(bottom) else mixed[0]


def _with_braces(text: str, opening: re.Match[str]) -> str:
    """For the brackets around a root's or a power's argument."""
    depth = 1
    for end in range(opening.end(), len(text)):
        depth += (text[end] == "(") - (text[end] == ")")
        if depth == 0:
            inside = text[opening.end() : end].removesuffix("\\right")
            command = " e^" if opening[1] == "\\exp" else opening[1]
            return f"{text[: opening.start()]}{command}{{{inside}}}{text[end + 1 :]}"
    return text
