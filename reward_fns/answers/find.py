"""Finds the final answer that a response states, in time linear in its length."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from verl_arena.reward_fns.answers.options import pick_in
from verl_arena.reward_fns.answers.units import QUALIFIER
from verl_arena.reward_fns.answers.values import DIGITS, bare, number

_BRACES = re.compile(r"(?P<box>\\(?:boxed|fbox)\s*\{)|\\boxed +(?P<braceless>-?\d+(?:\.\d+)?)|\\.|[{}]", re.DOTALL)
_TAGS = re.compile(r"<(/?)answer>")
_HASHES = re.compile(r"(?<!#)####(?!#)([^\n#]*)")
_HEADING = re.compile(r"[*_]*(?:\d+[.)] |(?:step|case|part|final|answer|solution|conclusion)\b)|.*:[*_]*$", re.I)
_LABEL = re.compile(r"[ \t#*_>-]*(?:final )?answer[*_ ]*:(?:\*\*(?= |$))?", re.IGNORECASE)
_PROSE = re.compile(r"[a-zA-Z]{2}[,:]? +[*$\\(]*[a-zA-Z]{2}|^[a-zA-Z]{2,} ")


@dataclass(frozen=True)
class Answer:
    """One statement of an answer. `start` and `end` span it, markers included; `text` is None if it is left open."""

    text: str | None
    start: int
    end: int
    kind: Literal["box", "tag", "hashes", "label", "sentence"]


def find_answers(text: str) -> list[Answer]:
    """Every `\\boxed{}`, `<answer>` tag and `#### number`, in order; failing those, what a closing line announces."""
    marked = [*_boxes(text), *_tags(text), *_hashed_numbers(text)]
    found = _innermost([answer for answer in marked if answer.text != ""])
    return found or _closing_line(text)


def _boxes(text: str) -> Iterator[Answer]:
    opened: list[re.Match[str]] = []
    latest = -1
    for token in _BRACES.finditer(text):
        if token["braceless"]:
            yield Answer(token["braceless"], token.start(), token.end(), "box")
        elif token["box"]:
            opened.append(token)
            latest = token.start()
        elif token[0] == "{":
            opened.append(token)
        elif token[0] == "}" and opened and (opening := opened.pop()).start() == latest:
            # Only a box that holds no other is read, so no character is copied twice.
            yield Answer(text[opening.end() : token.start()].strip(), latest, token.end(), "box")
    for opening in opened:
        if opening.start() == latest:
            yield Answer(None, latest, len(text), "box")


def _tags(text: str) -> Iterator[Answer]:
    opening = None
    for tag in _TAGS.finditer(text):
        if not tag[1]:
            opening = tag
        elif opening:
            yield Answer(text[opening.end() : tag.start()].strip(), opening.start(), tag.end(), "tag")
            opening = None
    if opening:
        yield Answer(None, opening.start(), len(text), "tag")


def _hashed_numbers(text: str) -> Iterator[Answer]:
    end = len(text.rstrip())
    for line in _HASHES.finditer(text):
        value = line[1].strip()
        # With more text to come, `#### 2 Add them` and `#### 2.` are headings.
        could_be_heading = line.end() < end and re.search(r"[a-zA-Z]{2} |[a-zA-Z.]$", value)
        if not could_be_heading and number(value):
            yield Answer(value, line.start(), line.end(), "hashes")


def _innermost(answers: list[Answer]) -> list[Answer]:
    kept: list[Answer] = []
    for answer in sorted(answers, key=lambda answer: answer.start):
        if kept and answer.start < kept[-1].end:
            kept.pop()
        kept.append(answer)
    return kept


def _closing_line(text: str) -> list[Answer]:
    text = text.rstrip()
    start = text.rfind("\n") + 1
    if label := _LABEL.match(text, start):
        said = text[label.end() :].strip()
        if number(said) or pick_in(said) or not _PROSE.search(bare(said)):
            return [Answer(said, start, len(text), "label")] if bare(said) else []
        value = _only_number(said)
        return [Answer(value, start, len(text), "sentence")] if value else []
    for line in _HASHES.finditer(text, start):
        said = line[1].strip()
        if line.end() == len(text) and said and not _HEADING.match(said) and not _PROSE.search(bare(said)):
            return [Answer(said, line.start(), line.end(), "hashes")]
    return []


def _only_number(sentence: str) -> str | None:
    """The number in a sentence that has just one, and otherwise only plain words."""
    words = re.sub(r"\*\*|\\?\$|\\[()]", "", sentence).split()
    values = [word.rstrip(".,") for word in words if not re.fullmatch(r"[a-zA-Z][a-zA-Z'’.,-]*", word)]
    if len(values) != 1 or QUALIFIER.search(sentence):
        return None
    return values[0] if re.fullmatch(rf"-?(?:{DIGITS})(?:\\?%)?", values[0]) else None
