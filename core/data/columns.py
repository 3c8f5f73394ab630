"""Which column holds a problem's text, its answer and its source."""

import functools
import re
from collections import Counter
from collections.abc import Sequence

from verl_arena.errors import ArenaError
from verl_arena.settings import Columns

TEXT = ("question", "problem", "prompt", "query", "description", "statement", "problem_statement", "instruction")
ANSWER = ("answer", "answers", "final_answer", "expected_answer", "correct_answer", "golden_answers", "gold")
TESTS = ("tests", "test_cases", "public_tests", "private_tests", "input_output")
CHATS = ("messages", "conversations", "conversation")
REPLY = "\0reply"
"""In place of an answer column: the chat's own last reply."""

# A later tier counts only when no earlier one is present; two names of one tier are ambiguous. `body`, `context` and
# `passage` are in the first, because reading the question beside them alone would silently lose half of the problem.
USUAL = {
    "text": ((*TEXT, "input", "messages", "body", "context", "passage"), ("text", "task"), CHATS[1:]),
    "answer": (
        (*ANSWER, *TESTS, "ground_truth", "target"),
        ("solution", "label", "output"),
        ("rubric", "criteria"),
        ("answer_key", "answer_index", "answer_idx", "correct"),
    ),
    "source": (("data_source",),),
}


@functools.lru_cache(maxsize=1024)
def fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def setting(part: str) -> str:
    return f"arena.data.columns.{part} (--{part} on the verl-arena command)"


def check_header(where: str, header: Sequence[str]) -> None:
    for name, count in Counter(filter(None, header)).items():
        if count > 1:
            raise ArenaError(f"{where}: two columns are named {name!r}. Rename one.")


def expected_names(columns: Columns) -> set[str]:
    """The folded names by which a header row is told from a title above it."""
    usual = [name for tiers in USUAL.values() for tier in tiers for name in tier]
    return {fold(name) for name in (*usual, *columns.text_names, columns.answer, columns.source) if name}


def resolve(columns: Columns, present: Sequence[str], where: str) -> Columns:
    """Fill in the unset names from the columns that are present. In the result, no answer means there is none."""
    folded = {fold(name) for name in present}
    listing = f"Its columns are: {', '.join(present)}."
    verl_layout = {"prompt", "rewardmodel"} <= folded

    def given(part: str, name: str) -> str:
        if not {fold(name), fold(name.partition(".")[0])} & folded:
            raise ArenaError(f"{where} has no column {name!r}, which {setting(part)} names. {listing}")
        return name

    def usual(part: str) -> str | None:
        taken = {fold(name) for name in (*columns.text_names, columns.answer) if name and part != "source"}
        for tier in USUAL[part]:
            names = {fold(name) for name in tier} - taken
            found = [name for name in present if fold(name) in names]
            if len(found) > 1:
                join = ", or several to join them" if part == "text" else ""
                raise ArenaError(
                    f"{where}: the {part} could be in {' or '.join(found)}. Name one with {setting(part)}{join}. "
                    + listing
                )
            if found:
                return found[0]
        return None

    def required(part: str, verl_name: str) -> str:
        name = verl_name if verl_layout else usual(part)
        if name is None:
            otherwise = ', or set that to "none" if there are no answers' if part == "answer" else ""
            raise ArenaError(f"{where}: found no {part} column. Name it with {setting(part)}{otherwise}. {listing}")
        return name

    text = [given("text", name) for name in columns.text_names] or [required("text", "prompt")]
    if not columns.answer and fold(text[0]) in CHATS and not verl_layout:
        answer = usual("answer") or REPLY
    elif not columns.answer:
        answer = required("answer", "reward_model.ground_truth")
    else:
        answer = "" if columns.answer.lower() == "none" else given("answer", columns.answer)
    source = given("source", columns.source) if columns.source else usual("source")
    return Columns(text, answer or None, source, columns.options)
