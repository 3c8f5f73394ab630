"""A short answer as words. As in SQuAD, case, punctuation and articles go, but not the marks that make a number."""

import re
import string
import unicodedata

from verl_arena.text.scripts import UNSPACED

_ARTICLES = ("a", "an", "the")
_DASHES = str.maketrans(dict.fromkeys("‐‑‒–—\N{MINUS SIGN}", "-") | {"\N{FRACTION SLASH}": "/"})
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_DECIMAL = re.compile(r"(?<![\d.])(\d+)\.(\d+)(?!\.?\d)")
_MEANINGFUL = re.compile(
    r"(?<=\d)[-./:^](?=\d)"
    r"|(?<![^\s(\[\"'$=*])-(?=[$€£]?\d)"
    # As in C++, F# and B-.
    r"|(?<=\b[a-z])(?:[+#]+|-)(?![\w-])"
)


def words_of(text: str) -> list[str]:
    """In a script without spaces, each character is a word."""
    text = _with_plain_numbers(text)
    kept = {place for found in _MEANINGFUL.finditer(text) for place in range(*found.span())}
    letters = "".join(mark for place, mark in enumerate(text) if place in kept or not _is_punctuation(mark))
    words = UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", letters).split()
    # An answer such as "A" or "?" is not to be normalised away.
    return [word for word in words if word not in _ARTICLES] or words or text.split()


def _with_plain_numbers(text: str) -> str:
    # Unicode's own folding would turn 10² into 102, and 1½ into 11/2.
    text = re.sub(r"(?<=\d)(?=[⁰¹²³⁴-⁹])", "^", re.sub(r"(?=[¼-¾⅐-⅞])", " ", text))
    text = unicodedata.normalize("NFKC", text).casefold().translate(_DASHES)
    text = _THOUSANDS.sub(lambda found: found[0].replace(",", ""), text)
    text = re.sub(r"(?<=\d),(?=\d)", ", ", re.sub(r"(?<![\w.])\.(?=\d)", "0.", text))
    return _DECIMAL.sub(lambda found: f"{found[1]}.{found[2].rstrip('0')}".removesuffix("."), text)


def _is_punctuation(mark: str) -> bool:
    return mark in string.punctuation or unicodedata.category(mark)[0] == "P"
