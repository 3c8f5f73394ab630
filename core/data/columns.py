"""Which columns hold a problem's text, its answer and its source."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from verl_arena.errors import ArenaError
from verl_arena.settings.arena import Columns

TEXT = ("question", "problem", "prompt", "query", "description", "statement", "problem_statement")
ANSWER = ("answer", "answers", "final_answer", "expected_answer", "correct_answer", "golden_answers", "gold")
TESTS = ("tests", "test_cases", "public_tests", "private_tests", "input_output")
CHATS = ("messages", "conversations", "conversation")
PASSAGES = ("body", "context", "passage")
HISTORY = ("history", "chat_history")
BEFORE = (*HISTORY, *PASSAGES, "story", "article", "paragraph", "background", "scenario", "premise", "table")
"""Columns that set the scene for a question."""
AFTER = ("input", "input_format", "output_format", "input_specification", "output_specification", "constraints")
"""Columns that go on from a question."""
REPLY = "\0reply"
"""In place of an answer column: the chat's own last reply."""

# A later tier counts only when no earlier one is present; two names of one tier are ambiguous.
USUAL = {
    "text": ((*TEXT, "messages"), ("instruction",), ("input",), ("text", "task"), PASSAGES, CHATS[1:]),
    "answer": (
        (*ANSWER, *TESTS, "ground_truth", "target"),
        ("solution", "label", "output"),
        ("rubric", "criteria"),
        ("answer_key", "answer_index", "answer_idx", "correct"),
        ("response", "completion"),
    ),
    "source": (("data_source",),),
    "system": (("system", "system_prompt", "system_message", "system_instruction"),),
}


@dataclass(frozen=True)
class Layout:
    """The columns of one table that make up its problems."""

    text: list[str]
    """They are joined in this order."""
    question: str | None
    """The one of those that every row must fill. It is None if the user named them."""
    answer: str | None
    source: str | None
    system: str | None
    unclear: str | None
    """A column beside the question that may be a part of it, or only the whole example written out."""
    keeps_system: bool
    """Whether the system messages of its chats are kept."""
    needs_answers: bool


@functools.lru_cache(maxsize=1024)
def fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def setting(part: str) -> str:
    return f"arena.data.columns.{part} (--{part} on verl-arena data)"


def ambiguity(part: str, names: Sequence[str]) -> str:
    join = ", or several to join them" if part == "text" else ""
    return f"the {part} could be in {' or '.join(names)}. Name one with {setting(part)}{join}."


def usual_names(part: str) -> set[str]:
    """Return the folded names that are recognised for a part of a problem."""
    return {fold(name) for tier in USUAL[part] for name in tier}


def expected_names(columns: Columns) -> set[str]:
    """The folded names by which a header row is told from a title above it."""
    named = {fold(name) for name in (*columns.text_names, columns.answer, columns.source) if name}
    return named | usual_names("text") | usual_names("answer") | usual_names("source")


def has_column(present: Sequence[str], name: str) -> bool:
    """Tell whether a name is a column, or a field of one as in `a.b`."""
    return not {fold(name), fold(name.partition(".")[0])}.isdisjoint(map(fold, present))


def is_none(name: str | None) -> bool:
    return name is not None and name.lower() == "none"


def resolve(columns: Columns, present: Sequence[str], where: str, needs_answers: bool = True) -> Layout:
    """Fill in the names that the user left unset from the columns that are present."""
    header = _Header(columns, present, where)
    is_verl_layout = has_column(present, "reward_model") and (
        has_column(present, "prompt") or bool(columns.text and has_column(present, columns.source or "data_source"))
    )

    question: str | None
    unclear = None
    if columns.text_names:
        question, text = None, [header.named("text", name) for name in columns.text_names]
    elif is_verl_layout:
        question, text = "prompt", ["prompt"]
    else:
        question = header.required("text")
        text = header.around(question)
        unclear = next((name for name in header.free(["text"]) if name != question), None)

    if columns.answer:
        answer = header.optional("answer", columns.answer)
    elif is_verl_layout:
        answer = "reward_model.ground_truth"
    elif fold(question or text[0]) in CHATS:
        answer = header.usual("answer") or REPLY
    else:
        answer = header.required("answer") if needs_answers else header.usual("answer")

    source = header.named("source", columns.source) if columns.source else header.usual("source")
    system = header.optional("system", columns.system)
    return Layout(text, question, answer, source, system, unclear, not is_none(columns.system), needs_answers)


class _Header:
    """A table's columns, and the messages for when they do not say what is where."""

    def __init__(self, columns: Columns, present: Sequence[str], where: str) -> None:
        self._present, self._where = present, where
        self._taken = {fold(name) for name in (*columns.text_names, columns.answer, columns.system) if name}
        self._listing = f"Its columns are: {', '.join(present)}."

    def free(self, names: Sequence[str]) -> list[str]:
        """Return the columns that have one of these names, and that the user has not named for another part."""
        wanted = set(map(fold, names)) - self._taken
        return [name for name in self._present if fold(name) in wanted]

    def named(self, part: str, name: str) -> str:
        if not has_column(self._present, name):
            raise ArenaError(f"{self._where} has no column {name!r}, which {setting(part)} names. {self._listing}")
        return name

    def usual(self, part: str) -> str | None:
        for tier in USUAL[part]:
            found = self.free(tier)
            if len(found) > 1:
                raise ArenaError(f"{self._where}: {ambiguity(part, found)} {self._listing}")
            if found:
                return found[0]
        return None

    def optional(self, part: str, name: str | None) -> str | None:
        if is_none(name):
            return None
        return self.named(part, name) if name else self.usual(part)

    def required(self, part: str) -> str:
        name = self.usual(part)
        if name is None:
            otherwise = ', or set that to "none" if there are no answers' if part == "answer" else ""
            raise ArenaError(
                f"{self._where}: found no {part} column. Name it with {setting(part)}{otherwise}. {self._listing}"
            )
        return name

    def around(self, question: str) -> list[str]:
        """Return the question among the other columns that belong to it, in reading order."""
        title = self.free(["title"]) if fold(question) in ("body", "text") else []
        before = [name for name in (*title, *self.free(["instruction"]), *self.free(BEFORE)) if name != question]
        after = [name for name in self.free(AFTER) if name != question]
        return [*before, question, *after]
