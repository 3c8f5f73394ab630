"""A short answer as words. As in SQuAD, case, punctuation and articles go, but not signs that carry meaning."""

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
    # As in C++, F#, AB+, Ca2+ and x+y.
    r"|(?<=[\w)])\++|(?<=\w)#+(?!\w)"
    # As in AB- and Cl-, and not in "pre- and post-war".
    r"|(?<=\w)-(?![\w-]| (?:and|or|to) )"
    # As in x<3, >=5 and 3*4.
    r"|(?<=[\w)])(?:[<>!]?=|[<>^])(?=[\w(-])|[<>]=?(?=-?\d)|(?<=\d)\*(?=\d)"
)
_SPACED_SIGN = re.compile(r"(?<=[\w)]) (?:(?:[+<>]|[<>!]?=) (?=[\w(-])|[-+](?=\.?$))|(?<=^[<>]) (?=\d)")


def words_of(text: str) -> list[str]:
    """In a script without spaces, each character is a word."""
    text = _SPACED_SIGN.sub(lambda sign: sign[0].strip(), _with_plain_numbers(text.strip()))
    kept = {place for found in _MEANINGFUL.finditer(text) for place in range(*found.span())}
    letters = "".join(mark for place, mark in enumerate(text) if place in kept or not _is_punctuation(mark))
    words = UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", letters).split()
    # An answer such as "?" is not to be normalised away.
    if not words:
        return text.split()
    # A last word is no article, as in "vitamin A".
    return [word for word in words[:-1] if word not in _ARTICLES] + words[-1:]


def signs_differ(first: str, second: str) -> bool:
    """Tell whether one answer is in dollars and the other in percent. Either may leave its sign out."""
    a, b = ({sign for sign in "$%" if sign in text} for text in (first, second))
    return bool(a and b) and a.isdisjoint(b)


def _with_plain_numbers(text: str) -> str:
    # Unicode's own folding would turn 10² into 102, and 1½ into 11/2.
    text = re.sub(r"(?<=\d)(?=[⁰¹²³⁴-⁹])", "^", re.sub(r"(?=[¼-¾⅐-⅞])", " ", text))
    text = unicodedata.normalize("NFKC", text).casefold().translate(_DASHES)
    text = _THOUSANDS.sub(lambda found: found[0].replace(",", ""), text)
    text = re.sub(r"(?<=\d),(?=\d)", ", ", re.sub(r"(?<![\w.])\.(?=\d)", "0.", text))
    return _DECIMAL.sub(lambda found: f"{found[1]}.{found[2].rstrip('0')}".removesuffix("."), text)


def _is_punctuation(mark: str) -> bool:
    return mark in string.punctuation or unicodedata.category(mark)[0] == "P"
