"""Reading a judge's one-word verdict, or a player's move."""

import re
from collections.abc import Sequence

from verl_arena.text.reasoning import after_reasoning

YES_OR_NO = ("Yes", "No")


def read_verdict(text: str, choices: Sequence[str]) -> str | None:
    """The choice that an answer opens with, or else the only one in its last line. Letter case does not matter.

    Punctuation or the line's end must follow it, because "no doubt" is no verdict.
    """
    text = (after_reasoning(text) or "").strip().lower()
    last_line = text.rpartition("\n")[2]
    alone = {choice: rf"\b{re.escape(choice.lower())}\b(?! +\w)" for choice in choices}
    opening = [choice for choice in choices if re.match(rf"\W*{alone[choice]}", text)]
    named = [choice for choice in choices if re.search(rf"\b{re.escape(choice.lower())}\b", last_line)]
    if opening:
        return opening[0]
    return named[0] if len(named) == 1 and re.search(alone[named[0]], last_line) else None


def read_move(text: str, moves: Sequence[str]) -> str | None:
    """The move that an answer is, or else the only one that its last line names, in any letter case."""
    text = (after_reasoning(text) or "").strip()
    if text in moves:
        return text
    # The longest first, so that "raise 10" is not also read as "raise".
    pattern = "|".join(re.escape(move.strip()) for move in sorted(moves, key=len, reverse=True))
    found = re.findall(rf"(?<![\w-])(?:{pattern})(?!\w)", text.rpartition("\n")[2], re.IGNORECASE)
    named = [move for move in moves if move.strip().lower() in map(str.lower, found)]
    return named[0] if len(named) == 1 else None
