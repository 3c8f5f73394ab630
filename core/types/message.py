"""Chat messages, in OpenAI's shape."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

Message = dict[str, Any]
"""A `role` and its `content`. An assistant's may have `tool_calls`, and a tool's has the `tool_call_id` it answers."""
Call = dict[str, Any]
"""An entry of `tool_calls`, as `call_of` makes it."""

_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
"""By a part's type, the field that holds its text."""


def call_of(call_id: str, name: str, arguments: Any) -> Call:
    """Return a tool call. `arguments` is JSON text, or a dict on its way into a chat template."""
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def read_message(given: object) -> Message:
    """Return a copy whose content is text and whose calls are complete. Raise a ValueError that says what is wrong."""
    if not isinstance(given, Mapping) or not isinstance(given.get("role"), str):
        raise ValueError("a message is a dict with a `role`")
    message = {name: value for name, value in given.items() if value is not None}
    calls = message.pop("tool_calls", [])
    if not isinstance(calls, list | tuple) or (calls and message["role"] != "assistant"):
        raise ValueError("`tool_calls` is a list in an assistant's message")
    if calls:
        message["tool_calls"] = [_read_call(call, place) for place, call in enumerate(calls)]
    if "content" not in message and message["role"] != "assistant":
        raise ValueError(f"a {message['role']:.20} message needs `content`")
    return message | {"content": _text_in(message.get("content", ""))}


def has_calls(messages: Sequence[Message]) -> bool:
    """Tell whether any of the messages has a tool call."""
    return any(message.get("tool_calls") for message in messages)


def spelled_out(message: Message) -> str:
    """Return a message's text and its calls, for a reader."""
    calls = ("{name}({arguments})".format_map(call["function"]) for call in message.get("tool_calls", ()))
    return "\n".join(filter(None, [message["content"], *calls]))


def _text_in(content: object) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list | tuple):
        raise ValueError(f"`content` is text or a list of text parts, not {type(content).__name__}")
    return "\n".join(map(_text_of_part, content))


def _text_of_part(part: object) -> str:
    if not isinstance(part, Mapping):
        raise ValueError("a part of `content` is a dict with a `type`")
    kind = str(part.get("type"))
    if kind not in _TEXT_PARTS:
        raise ValueError(f"prompts are text only, and a part of `content` is of the type {kind!r:.40}")
    text = part.get(_TEXT_PARTS[kind])
    if not isinstance(text, str):
        raise ValueError(f"a part of the type {kind} needs text under `{_TEXT_PARTS[kind]}`")
    return text


def _read_call(call: Any, place: int) -> Call:
    function = call.get("function") if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise ValueError("a tool call needs a `function` with a `name`")
    arguments = function.get("arguments") or "{}"
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    # A server may have signed the call in a field of its own.
    return {**call, **call_of(str(call.get("id") or f"call{place:05d}"), function["name"], arguments)}
