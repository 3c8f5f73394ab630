"""A problem from a list of chat messages, in OpenAI's form or in ShareGPT's."""

from dataclasses import dataclass
from typing import Any

from verl_arena.data.cells import cell, is_blank
from verl_arena.errors import ArenaError
from verl_arena.problem import Message

_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bing": "assistant", "bard": "assistant"}


@dataclass(frozen=True)
class Conversation:
    text: str
    """The last user message."""
    context: tuple[Message, ...]
    reply: str | None
    """The last answer to it. It is a worked one, which the model must not see."""


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) and _role(item) for item in value)


def read_chat(items: list[Any]) -> Conversation:
    messages = [_message(item) for item in items]
    last = max((i for i, message in enumerate(messages) if message["role"] == "user"), default=None)
    if last is None or is_blank(messages[last]["content"]):
        raise ArenaError("the chat needs a user message with the problem in it.")
    replies = [message["content"] for message in messages[last:] if message["role"] == "assistant"]
    return Conversation(messages[last]["content"], tuple(messages[:last]), replies[-1] if replies else None)


def _role(item: dict[str, Any]) -> Any:
    return cell(item, "role") or cell(item, "from")


def _message(item: Any) -> Message:
    role = content = None
    if isinstance(item, dict):
        role = _role(item)
        content = cell(item, "value") if cell(item, "content") is None else cell(item, "content")
    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
        content = "".join(part["text"] for part in content)
    if not isinstance(role, str) or not isinstance(content, str):
        raise ArenaError(f"a chat message needs a role and text as its content, but one is {item!r:.80}.")
    return {"role": _ROLES.get(role.lower(), role.lower()), "content": content}
