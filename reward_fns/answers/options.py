"""Answers to multiple-choice questions: a letter, the option's text, or both."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

_LONGEST = 2000
_STYLE = re.compile(r"\\(?:text\w*|math(?:bf|rm)|mbox|boldsymbol) ?\{([^{}]*)\}")
_DECORATION = re.compile(r"\*\*|\$|\\[,;:! ]|\\q?quad|~|\\[()]")
_LABELLED = re.compile(
    r"(?:(?i:option|choice) )?(?:\((?P<bracketed>[A-Z])\)[.:]?|(?P<plain>[A-Z])(?:[).:](?= |$)|$))(?: (?P<rest>.*))?"
)
_ANOTHER = re.compile(r"\([A-Z]\)|(?:^|[,;] )[A-Z][).:](?: |$)|(?:^|\b(?:or|and) )[A-Z][).:]?$|\bor [A-Z][).:] ")
_LISTED = re.compile(r"\(?[A-Z]\)?(?: ?(?:,|/|,? or|,? and) ?\(?[A-Z]\)?)+\.?")
_OPERATOR = ("^", "_", "+", "*", "/", "=", "\\cdot", "\\times")


@dataclass(frozen=True)
class Pick:
    letters: frozenset[str]
    text: str = ""
    """What follows the letter."""


def pick_in(answer: str) -> Pick | None:
    """As in `D`, `(D) 36` or `A or C`. None if the answer does not begin with an option's letter."""
    if len(answer) > _LONGEST:
        return None
    text = " ".join(_DECORATION.sub(" ", _STYLE.sub(r" \1 ", answer)).split())
    if _LISTED.fullmatch(text):
        return Pick(frozenset(re.findall(r"[A-Z]", text)))
    found = _LABELLED.fullmatch(re.sub(r"^(\([A-Z]\))(?=[\w\\-])", r"\1 ", text))
    if not found or (found["rest"] or "").startswith(_OPERATOR):
        return None
    rest = found["rest"] or ""
    others = (letter for label in _ANOTHER.findall(rest) for letter in re.findall(r"[A-Z]", label))
    return Pick(frozenset({found["bracketed"] or found["plain"], *others}), rest)


def options_in(extra_info: Any) -> dict[str, str]:
    """By letter, as the data's reader has put them there."""
    options = extra_info.get("options") if isinstance(extra_info, Mapping) else None
    return dict(options) if isinstance(options, Mapping) else {}


def picks_right(
    gold: str, answer: str, options: Mapping[str, str], same: Callable[[str, str], bool | None]
) -> bool | None:
    """None unless the gold is an option's letter, and the answer names options or gives one's text."""
    wanted = pick_in(gold)
    if not wanted or (wanted.text and not gold.lstrip().startswith(("(", "\\"))):
        return None  # Also for a name such as `J. Smith`.
    given = pick_in(answer)
    if not given and answer.upper() in options and not any(same(text, answer) for text in options.values()):
        given = pick_in(answer.upper())
    if given and not (given.text and options):
        return given.letters == wanted.letters
    if not options:
        return None
    if by_text := {letter for letter, text in options.items() if same(text, answer)}:
        return wanted.letters <= by_text
    if not given:
        return False
    named = {letter for letter, text in options.items() if same(text, given.text)}
    return given.letters == wanted.letters and (not named or wanted.letters <= named)
