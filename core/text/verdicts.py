"""Reading a judge's one-word verdict."""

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
