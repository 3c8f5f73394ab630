"""Multiple-choice questions: the options go into the question, and the gold becomes a letter."""

import re
import string
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from verl_arena.data.cells import cell, decoded, is_blank
from verl_arena.data.columns import Layout, fold, has_column, setting
from verl_arena.data.table import Row
from verl_arena.errors import ArenaError
from verl_arena.types.problem import Problem
from verl_arena.utils.notices import notice

Options = dict[str, str]
"""Their texts, by the data's own labels."""
Reading = Callable[[str, Options], int | None]
"""The place of the option that a gold names."""

LETTERS = string.ascii_uppercase
_LISTS = ("choices", "options", "answerchoices", "answeroptions", "endings")
_PREFIXES = ("", "option", "choice", "op", "answer", "ending")


def option_columns(given: str | list[str] | None, layout: Layout, present: Sequence[str], where: str) -> list[str]:
    """Return the column that holds them all, or one for each. `given` is what the user has named."""
    named = [given] if isinstance(given, str) else list(given or ())
    by_fold = {fold(name): name for name in present}
    if [name.lower() for name in named] == ["none"]:
        return []
    for name in named:
        if not has_column(present, name):
            raise ArenaError(f"{where} has no column {name!r}, which {setting('options')} names.")
    taken = {fold(name) for name in (*layout.text, layout.answer or "")}
    candidates = [[by_fold[name]] for name in _LISTS if name in by_fold]
    for prefix in _PREFIXES:
        for marks in ("abcdefghij", "0123456789", "123456789") if prefix else ("abcdefghij",):
            # Two bare columns `a` and `b` are more often operands.
            if all(prefix + mark in by_fold for mark in marks[: 2 if prefix else 3]):
                candidates.append([by_fold[prefix + mark] for mark in marks if prefix + mark in by_fold])
    free = (found for found in candidates if not taken & set(map(fold, found)))
    return named or next(free, [])


def read_options(row: Row, names: Sequence[str]) -> Options | str:
    """Text, if the cell holds them as one."""
    if len(names) != 1:
        texts = {letter: cell(row, name) for letter, name in zip(LETTERS, names, strict=False)}
        return {letter: str(text).strip() for letter, text in texts.items() if not is_blank(text)}
    value = decoded(cell(row, names[0]), names[0], numbers=True)
    if isinstance(value, dict) and isinstance(value.get("text"), list):
        return _labelled(value.get("label") or LETTERS, value["text"])
    if isinstance(value, dict):
        # Anything else is no question's options, but such as a generator's.
        are_labels = all(re.fullmatch(r"[A-Za-z]|\d+", key) for key in value)
        return {key: str(text) for key, text in value.items() if are_labels and text is not None}
    if not isinstance(value, list):
        return value.strip() if isinstance(value, str) else {}
    if value and all(isinstance(item, dict) and item.keys() >= {"label", "text"} for item in value):
        return _labelled([item["label"] for item in value], [item["text"] for item in value])
    own = [re.match(rf"\(?{letter}(?:\)|[.:] )\s*", str(text)) for letter, text in zip(LETTERS, value, strict=False)]
    return _labelled(LETTERS, [found.string[found.end() :] for found in own if found] if all(own) else value)


def with_options(
    problems: list[Problem], options: Sequence[Options | str], names: Sequence[str], worked: bool
) -> list[Problem] | None:
    """Return the problems with their options listed, or None if the columns `names` are no options after all.

    A question that shows its options already is left as it is, and so is its gold. So is a `worked` answer.
    """
    pairs = list(zip(problems, options, strict=True))
    choosing = [(problem, own) for problem, own in pairs if isinstance(own, dict) and not _shown(problem, own)]
    graded = [(problem, own) for problem, own in choosing if problem.answer is not None]
    named = [pair for pair in graded if any(_fits(reading, *pair) for reading in _READINGS.values())]
    if worked:
        graded = named
    elif graded and not named and all(len(name) == 1 for name in names):
        # Columns named `a`, `b` and `c` may as well be a problem's operands.
        return None
    reading = _reading(graded) if graded else _by_label
    letters = {id(problem): _letters(problem, own, reading) for problem, own in graded}
    changed = []
    for problem, own in pairs:
        if isinstance(own, str) and own not in problem.text:
            problem = replace(problem, text=f"{problem.text}\n\n{own}")
        elif isinstance(own, dict) and not _shown(problem, own):
            problem = _with_list(problem, own, letters.get(id(problem), problem.answer))
        changed.append(problem)
    return changed


def _labelled(labels: Sequence[Any], texts: Sequence[Any]) -> Options:
    if len(texts) > min(len(labels), len(LETTERS)):
        raise ArenaError(f"{len(texts)} options are more than there are labels or letters for.")
    return {str(label): str(text).strip() for label, text in zip(labels, texts, strict=False)}


def _shown(problem: Problem, options: Options) -> bool:
    text = problem.text
    return all(
        own in text and re.search(rf"\b{re.escape(label)}[).:]\s*{re.escape(own)}", text)
        for label, own in options.items()
    )


def _fits(reading: Reading, problem: Problem, options: Options) -> bool:
    return all(reading(gold, options) is not None for gold in _golds(problem))


def _with_list(problem: Problem, options: Options, answer: Any) -> Problem:
    by_letter = dict(zip(LETTERS, options.values(), strict=False))
    listed = "\n".join(f"{letter}. {text}" for letter, text in by_letter.items())
    return replace(
        problem, text=f"{problem.text}\n\n{listed}", answer=answer, extra={"options": by_letter} | problem.extra
    )


def _letters(problem: Problem, options: Options, reading: Reading) -> str:
    places = [reading(gold, options) for gold in _golds(problem)]
    return ", ".join(LETTERS[place] for place in sorted(place for place in places if place is not None))


def _golds(problem: Problem) -> list[str]:
    """Several, where all of several options are to be picked."""
    gold = problem.answer
    if isinstance(gold, str) and re.fullmatch(r"[A-Z](?:, ?[A-Z])+", gold):
        gold = re.findall("[A-Z]", gold)
    golds = gold if isinstance(gold, list) else [gold]
    return [re.sub(r"^(\d+)\.0$", r"\1", str(one).strip()) for one in golds if one is not None]


def _by_label(gold: str, options: Options) -> int | None:
    labels = [label.upper() for label in options]
    bare = gold.strip("().").upper()
    return labels.index(bare) if bare in labels else None


def _by_text(gold: str, options: Options) -> int | None:
    texts = [re.sub(r"^(\d+)\.0$", r"\1", text).casefold() for text in options.values()]
    return texts.index(gold.casefold()) if gold.casefold() in texts else None


def _counted_from(first: int) -> Reading:
    def reading(gold: str, options: Options) -> int | None:
        return int(gold) - first if re.fullmatch(r"\d\d?", gold) and 0 <= int(gold) - first < len(options) else None

    return reading


_READINGS = {"label": _by_label, "index": _counted_from(0), "number": _counted_from(1), "text": _by_text}


def _reading(graded: Sequence[tuple[Problem, Options]]) -> Reading:
    """Return the one way to read the golds that fits all of a file's rows."""
    misfits = {
        name: [problem for problem, own in graded if not _fits(reading, problem, own)]
        for name, reading in _READINGS.items()
    }
    fitting = [name for name, problems in misfits.items() if not problems]
    first, own = graded[0]
    if not fitting:
        fewest = min(misfits.values(), key=len)
        raise ArenaError(
            f"{fewest[0].place}: the answer {fewest[0].answer!r:.60} is none of its options' letters, numbers or "
            "texts, read as in the other rows. If the rows have no options, "
            f'set {setting("options")} to "none".'
        )
    if fitting[0] != "label" and "text" in fitting[1:] and isinstance(first.answer, str):
        raise ArenaError(f"{first.place}: every answer could be an option's number or its text. Write letters instead.")
    if fitting[0] == "index" and len(fitting) > 1:
        example = LETTERS[_READINGS["index"](_golds(first)[0], own) or 0]
        notice(
            f"{first.place}: answers count the options from 0, so {first.answer} is {example}. Otherwise, use letters."
        )
    return _READINGS[fitting[0]]
