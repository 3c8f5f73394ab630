"""Several boxes in one closing statement, as in `x = \\boxed{2} or x = \\boxed{9}`, which are one answer."""

import itertools
import re
from collections.abc import Sequence

from verl_arena.reward_fns.answers.find import Answer
from verl_arena.reward_fns.answers.values import equal

_MOST_BOXES = 16
_LONGEST_GAP = 80
_MARKUP = re.compile(r"\\(?:text\w*|q?quad|[,;:! ()\[\]])|[${}*]")
_ASSIGNMENT = re.compile(r"\\?[a-zA-Z]+(?:_ ?\w+)? *=")
_CONNECTIVES = re.compile(r"(?:[\s,;&]|\b(?:and|or)\b|[或和，、])+", re.IGNORECASE)
_OR = re.compile(r"\bor\b|或", re.IGNORECASE)
# After one of these comes a correction or a conclusion, which stands alone.
_BREAK = re.compile(
    r"[.!?。](?:\s|$)|\n\s*\n|\b(?:rather|no|not|wait|actually|instead|sorry|but|so|thus|hence|therefore)\b", re.I
)


def readings(text: str, answers: Sequence[Answer]) -> list[str]:
    """What the closing statement may mean, likeliest first.

    Boxes with only `and`, `or` or commas between them are a list, and none counts alone. With other words between
    them, as in `the width is 2 and the area is 9`, the last may be the answer too.
    """
    last = answers[-1].text or ""
    items = [last]
    is_list = False
    recent = answers[-_MOST_BOXES:]
    for later, earlier in itertools.pairwise(reversed(recent)):
        gap = _ASSIGNMENT.sub(" ", _MARKUP.sub(" ", text[earlier.end : later.start]))
        joins = bool(gap.strip() and _CONNECTIVES.fullmatch(gap))
        both_boxes = earlier.kind == later.kind == "box"
        if not (both_boxes and earlier.text) or len(gap) > _LONGEST_GAP or (_BREAK.search(gap) and not joins):
            break
        if not any(equal(earlier.text, item) for item in items):
            items.insert(0, earlier.text)
            is_list = is_list or (len(items) == 2 and (joins or bool(_OR.search(gap))))
    if not last or len(items) == 1:
        return [last]
    are_relations = all(re.search(r"[<>]|\\[lg]eq?", item) for item in items)
    alternatives = are_relations and _OR.search(text[recent[-2].end : recent[-1].start])
    joined = (" \\text{ or } " if alternatives else ", ").join(items)
    return [joined] if is_list else [last, joined]
