"""A problem from a list of chat messages, in OpenAI's form or in ShareGPT's."""

from dataclasses import dataclass
from typing import Any

from verl_arena.data.cells import cell, is_blank
from verl_arena.errors import ArenaError, explained
from verl_arena.types.message import Message, read_message

_ROLES = {"human": "user"} | dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "ai", "bot"), "assistant")
SYSTEM_ROLES = ("system", "developer")


@dataclass(frozen=True)
class Conversation:
    text: str
    """The last user message."""
    context: tuple[Message, ...] = ()
    later: tuple[Any, ...] = ()
    """The messages after it, as they are stored. They hold a worked answer, which the model must not see."""


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) and _role(item) for item in value)


def read_chat(items: list[Any]) -> Conversation:
    roles = [_role(item) for item in items]
    last = max((place for place, role in enumerate(roles) if role == "user"), default=len(items))
    later = items[last + 1 :]
    messages = read_messages([item for item in later if _role(item) in SYSTEM_ROLES] + items[: last + 1])
    if "user" not in roles or is_blank(messages[-1]["content"]):
        raise ArenaError("the chat needs a user message with the problem in it.")
    return Conversation(messages[-1]["content"], tuple(messages[:-1]), tuple(later))


def read_messages(items: list[Any]) -> list[Message]:
    """Read earlier turns, which may also be pairs of a question and its answer, as in Alpaca's `history`."""
    messages = []
    for item in items:
        if isinstance(item, list) and len(item) == 2:
            messages += [_message({"role": "user", "content": item[0]})]
            messages += [_message({"role": "assistant", "content": item[1]})]
        else:
            messages.append(_message(item))
    return messages


def final_reply(items: list[Any]) -> str | None:
    """Return the text of the assistant's last message."""
    replies = [item for item in items if _role(item) == "assistant"]
    reply = _message(replies[-1]) if replies else {"content": None}
    if "tool_calls" in reply:
        raise ArenaError("the chat's last reply has tool_calls, and an answer is text. Write the calls as text.")
    return reply["content"]


def worked_reply(items: list[Any]) -> str | None:
    """Return the assistant's reply with its reasoning, to be learned. It must be the only message."""
    replies = [item for item in items if _role(item) not in SYSTEM_ROLES]
    if len(replies) > 1:
        raise ArenaError(
            f"{len(replies)} messages follow the last question, and only one can be learned. "
            "Write tool calls and their results into it, as the role would."
        )
    text = final_reply(replies)
    if is_blank(text):
        return None
    reasoning = cell(replies[0], "reasoning_content") or cell(replies[0], "reasoning") or cell(replies[0], "thinking")
    return f"<think>\n{reasoning}\n</think>\n\n{text}" if reasoning else text


def _role(item: Any) -> str | None:
    role = cell(item, "role") or cell(item, "from") if isinstance(item, dict) else None
    return _ROLES.get(role.lower(), role.lower()) if isinstance(role, str) else None


def _message(item: Any) -> Message:
    role, content, calls = _role(item), None, None
    if role:
        if cell(item, "function_call"):
            raise ArenaError("a chat message has a function_call. Write it as one of tool_calls.")
        content = cell(item, "value") if cell(item, "content") is None else cell(item, "content")
        calls = cell(item, "tool_calls")
    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
        content = "".join(part["text"] for part in content)
    if role is None or not (isinstance(content, str) or (calls and content is None)):
        raise ArenaError(f"a chat message needs a role and text as its content, but one is {item!r:.80}.")
    message = {
        "role": role,
        "content": content,
        "tool_calls": calls or None,
        "tool_call_id": cell(item, "tool_call_id"),
    }
    with explained("a chat message has tool_calls that cannot be read", (ValueError, TypeError)):
        return read_message(message)
