"""LaTeX as sympy expressions. Notation that the parser would skip or misread is rewritten or refused."""

import re
from typing import Any

from latex2sympy2_extended import NormalizationConfig, normalize_latex
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, _Latex2Sympy

# `bare` removes units instead: the parser's list holds single letters, so that `2m` would equal `2`.
_NORMALIZATION = NormalizationConfig(units=False, malformed_operators=True, nits=True, boxed="none")
# By default `R-r` is 0.
_CONVERSION = ConversionConfig(lowercase_symbols=False)
_COMPLEX = re.compile(r"(?<![a-zA-Z])i(?![a-zA-Z])|\\(?:det|arg|Re|Im|overline)|\\mathbb\{C\}")

_TEXT_OR_WORD = re.compile(r"\\(?:text\w*|mbox|mathrm|operatorname|begin|end) ?\{[^{}]*\}|\\?[a-zA-Z]+")
_PRIMED = re.compile(r"([a-zA-Z])('+)")
_KEPT_APART = (
    # The parser takes a capital I for the imaginary unit.
    (r"(?<![a-zA-Z\\])([a-zA-Z]?)I(?![_a-z]|[A-Z]{2})", r"\1I_{cap}"),
    # It drops a degree sign, and so takes the angle to be in radians.
    (r"(\\(?:sin|cos|tan|cot|sec|csc)(?:\^\d)?) ?[({]?([\d.]+) ?\^\\circ(?: ?[)}])?", r"\1(\\frac{\2\\pi}{180})"),
    # It drops an ellipsis, so that 1+2+...+5 is 8. An unknown command stops it instead, here and for a prime.
    (r"\\ldots", r"\\ellipsis "),
    # It takes the comma of (1,234) for a thousands separator.
    (r"([(\[]-?\d+),(\d{3}[)\]])", r"\1, \2"),
)
_MISREAD = re.compile(
    "|".join(
        (
            r"\\Gamma(?! ?\()",  # Euler's constant, like \gamma.
            r"\^\{?T\b",  # Dropped, unless it follows a matrix.
            r"!!",  # The factorial of a factorial.
            r"\\mp.*\\(?:pm|mp)|\\pm.*\\mp",  # Each becomes an independent \pm.
            r"[\d)] ?_",  # A number's base is dropped.
            r":.*:|(?<![\d.])\d\d?:[0-5]\d(?![\d.])",  # A division, in 3:4:5 and in a time.
            r"\d+/\d+/\d+|^\d+-\d+(?:-\d+)?$",  # Arithmetic, in a date or a range.
            # A product, in 1 000, in 7 R 2, and in 2 hours 30 minutes.
            r"(?<![_^\d])\d+ +\d",
            r"(?:(?<![a-zA-Z\\_^])[a-zA-Z]+|\\text\{[^{}]*\}) *\d",
        )
    )
)
_SPACING = re.compile(r"(?<!\\)\\(?:[,;: ]|q?quad)|~")


class _Converter(_Latex2Sympy):
    def convert_postfix_list(self, arr: list[Any], i: int = 0) -> Any:
        """Multiply numbers that stand side by side. The library adds them, so that `2(3)` is the mixed number 5.

        It ignores its own option against that. `as_latex` has written true mixed numbers as sums.
        """
        if i + 1 < len(arr) and getattr(first := self.convert_postfix(arr[i]), "is_Integer", False):
            return first * self.convert_postfix_list(arr, i + 1)
        return super().convert_postfix_list(arr, i)


def normalized(latex: str) -> str:
    """Return the LaTeX in the form that the parser reads."""
    latex = _TEXT_OR_WORD.sub(_whole_word, _SPACING.sub(" ", latex))
    for pattern, replacement in _KEPT_APART:
        latex = re.sub(pattern, replacement, latex)
    latex = _PRIMED.sub(lambda primed: f"{primed[1]}_{{{'p' * len(primed[2])}rim}}", latex)
    # The library would drop the other primes, as in 5'3".
    latex = latex.replace("'", r"\prime ").replace('"', r"\prime\prime ")
    return normalize_latex(latex, _NORMALIZATION)


def parse(latex: str) -> Any:
    """Return the sympy expression, or None for an answer that can only be compared as text."""
    latex = normalized(latex)
    if _MISREAD.search(latex):
        return None
    try:
        return _Converter(is_real=not _COMPLEX.search(latex), config=_CONVERSION).parse(latex)
    except Exception:
        # The parser raises plain exceptions for all that it cannot read.
        return None


def _whole_word(found: re.Match[str]) -> str:
    """Make a word one symbol, in any letter case. As a product of letters it would equal its anagrams."""
    text = found[0]
    if text.startswith("\\"):
        return re.sub(r"(?<![\\a-zA-Z])[A-Z][a-z]{2,}", lambda word: word[0].lower(), text)
    is_word = re.fullmatch(r"[A-Z][a-z]{2,}|[a-z]{4,}", text) and re.search("[aeiou]", text.lower())
    return rf"\text{{{text.lower()}}}" if is_word and not text.startswith("percent") else text
