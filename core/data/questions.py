"""What a row asks: its text columns joined, after its system prompt and its earlier turns."""

import json
import unicodedata
from typing import Any

from verl_arena.data.cells import cell, decoded, is_blank
from verl_arena.data.chats import SYSTEM_ROLES, Conversation, is_chat, read_chat, read_messages
from verl_arena.data.columns import HISTORY, Layout, ambiguity, fold, setting
from verl_arena.data.table import Row
from verl_arena.errors import ArenaError
from verl_arena.types.message import Message

_SHORTEST_QUOTE = 40
"""A shorter part, such as a number, may be in the question by chance."""


def read_question(row: Row, layout: Layout) -> Conversation:
    parts = {name: part for name in layout.text if not is_blank(part := chat_or_value(row, name))}
    if not parts or (layout.question and layout.question not in parts):
        names = [layout.question] if layout.question else layout.text
        raise ArenaError(f"no problem text in {' or '.join(map(repr, names))}. Fill it in or remove the row.")

    main = layout.question or list(parts)[-1]
    asked = _conversation(parts[main])
    _refuse_unclear(row, layout.unclear, main, asked.text)
    history: list[Message] = []
    texts = []
    for name, part in parts.items():
        if name == main:
            texts.append(asked.text)
        elif (turns := _turns(name, part)) is not None:
            history += read_messages(turns)
        elif not (layout.question and _is_quoted(_as_text(part), asked.text)):
            texts.append(_as_text(part))

    context = [*history, *asked.context]
    system = cell(row, layout.system)
    if not is_blank(system) and not any(_as_text(system) == _as_text(message["content"]) for message in context):
        context.insert(0, {"role": "system", "content": _as_text(system)})
    if not layout.keeps_system:
        context = [message for message in context if message["role"] not in SYSTEM_ROLES]
    return Conversation("\n".join(texts), tuple(context), asked.later)


def chat_or_value(row: Row, name: str | None) -> Any:
    """Return a cell, as a list of messages if it holds a chat in JSON text."""
    value = cell(row, name)
    may_be_chat = isinstance(value, str) and value.lstrip().startswith("[") and "{" in value[:20]
    if may_be_chat and is_chat(messages := decoded(value, name or "")):
        return messages
    return value


def _conversation(value: Any) -> Conversation:
    if isinstance(value, dict):
        raise ArenaError(f"the problem must be text or a list of chat messages. Check {setting('text')}.")
    return read_chat(value) if isinstance(value, list) else Conversation(_as_text(value))


def _refuse_unclear(row: Row, column: str | None, main: str, question: str) -> None:
    """A column that holds the question too is the example written out. Any other may be a passage, or the answer."""
    value = cell(row, column)
    if column and not is_blank(value):
        other = _as_text(value)
        if question.strip() not in other and not _is_quoted(other, question):
            raise ArenaError(ambiguity("text", [column, main]))


def _turns(name: str, part: Any) -> list[Any] | None:
    """Return the earlier turns that a cell holds, or None if it holds something else."""
    if part == "[]":
        return []
    if fold(name) in map(fold, HISTORY):
        part = decoded(part, name)
        if isinstance(part, list) and all(isinstance(turn, list) and len(turn) == 2 for turn in part):
            return part
    return part if is_chat(part) else None


def _is_quoted(part: str, question: str) -> bool:
    """Some data sets keep a part in a column of its own, and in the question too."""
    return part == question or (len(part) >= _SHORTEST_QUOTE and part in question)


def _as_text(value: Any) -> str:
    """Write a list of passages one below the other, and a table or any other structure as JSON."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = "\n".join(value)
    elif isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    return unicodedata.normalize("NFC", str(value).replace("\r\n", "\n").strip())
