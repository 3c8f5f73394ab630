"""Reading a judge's one-word verdict, or a player's move."""

import re
from collections.abc import Iterable, Sequence

from verl_arena.text.reasoning import after_reasoning

YES_OR_NO = ("Yes", "No")

_MARKUP = re.compile(r"[*`]|(?<!\w)_+|_+(?!\w)|\\(?:boxed|text\w*)|[{}$]|</?\w+>")
_LABEL = r"\b(?:verdict|answer|conclusion|decision|judge?ment|label|rating)\W{0,3}(?:is\W{1,3}|[:=]\W{0,5})"
_FINAL_LABEL = r"(?:^|[.!]\s+)(?:(?:so|my|the),? ){0,2}(?:final \w+|verdict|conclusion)(?: is:?| ?:)\s*"
_RETRACTION = re.compile(r"\b(?:at first|on second thoughts?|on reflection)\b|\b(?:wait|actually),")
_NEGATION = re.compile(r"\b(?:not|never|cannot|neither|nor|hardly)\b|n['’]t\b")
_NOT_ASSERTED = re.compile(r"\b(?:if|whether|unless|maybe|perhaps|either|says|said|claims|writes|wrote)\b")
_LONGEST_SENTENCE = 300


def read_verdict(text: str, choices: Sequence[str]) -> str | None:
    """Return the choice that a judge's reply settles on, in any letter case, or None if that is in doubt.

    A closing "Final verdict: X" decides. Otherwise the reply must open with a choice or state one in its last line,
    and must neither state another nor take it back. "No doubt", "not good" and "yes?" state nothing.
    """
    text = (after_reasoning(text) or "").strip()
    if text in choices:
        return text
    by_word = {_plain(choice): choice for choice in choices}
    word = _verdict_word(_plain(text), _any_of(by_word))
    return None if word is None else by_word[word]


def _verdict_word(text: str, choice: str) -> str | None:
    if final := re.search(rf"{_FINAL_LABEL}({choice})[.!]?$", text):
        return final[1]
    # A choice that more words follow is a part of a phrase, unless a label comes before it.
    stated = list(re.finditer(rf"(?<![\w-])({choice})(?!\w|-\w| +\w|\?)", text))
    labelled = list(re.finditer(rf"{_LABEL}({choice})(?![\w-])", text))
    if not stated or len({found[1] for found in stated + labelled}) > 1:
        return None
    last = stated[-1]
    if _RETRACTION.search(text, last.end()):
        return None
    opens = not re.search(r"\w", text[: stated[0].start()])
    return last[1] if opens or _closes(text, last, choice, labelled) else None


def _closes(text: str, found: re.Match[str], choice: str, labelled: Sequence[re.Match[str]]) -> bool:
    """Tell whether the last line asserts this choice, and names no other unless this one has a label."""
    line_start = text.rfind("\n") + 1
    if found.start() < line_start:
        return False
    sentence = re.split(r"[.!?\n]", text[: found.start()][-_LONGEST_SENTENCE:])[-1]
    if _NOT_ASSERTED.search(sentence) or _is_negated(sentence):
        return False
    named = set(re.findall(rf"\b(?:{choice})\b", text[line_start:]))
    return named <= {found[1]} or any(label.end() == found.end() for label in labelled)


def _is_negated(before: str) -> bool:
    """Tell whether the clause that ends this text holds a negation."""
    clause = re.split(r"[.!?,;:\n—]| - |\b(?:so|thus|hence|therefore|but)\b", before[-_LONGEST_SENTENCE:].lower())[-1]
    return bool(_NEGATION.search(clause))


def _plain(text: str) -> str:
    """Return the text in lower case, without Markdown, tags or a box."""
    return re.sub(r"[ \t]+", " ", _MARKUP.sub("", text)).strip().lower() or text


def _any_of(words: Iterable[str]) -> str:
    # The longest first, so that "raise 10" is not also read as "raise".
    return "|".join(re.escape(word.strip()) for word in sorted(words, key=len, reverse=True))


def read_move(text: str, moves: Sequence[str]) -> str | None:
    """Return the move that an answer is, or else the only one that its last line names and does not rule out."""
    text = (after_reasoning(text) or "").strip()
    if text in moves:
        return text
    line = text.rpartition("\n")[2]
    mentions = re.finditer(rf"(?<![\w-])(?:{_any_of(moves)})(?!\w)", line, re.IGNORECASE)
    found = {mention[0].lower() for mention in mentions if not _is_negated(line[: mention.start()])}
    named = [move for move in moves if move.strip().lower() in found]
    return named[0] if len(named) == 1 else None
