"""Earlier tool calls and their results in a prompt: as a chat template takes them, or written out between tags."""

import json
from collections.abc import Sequence
from typing import Any

from verl_arena.types.message import Call, Message

RESULT = "\n<result>\n{text}\n</result>\n"
"""What follows a call that is written as `<NAME>arguments</NAME>`."""


def for_template(messages: Sequence[Message]) -> list[Message]:
    """Return the messages with each call's arguments as a dict, and each result with its tool's name."""
    names: dict[str, str] = {}
    shown = []
    for message in messages:
        if calls := message.get("tool_calls"):
            names |= {call["id"]: call["function"]["name"] for call in calls}
            message = {**message, "tool_calls": list(map(_with_parsed_arguments, calls))}
        elif message.get("tool_call_id") in names:
            message = {**message, "name": names[message["tool_call_id"]]}
        shown.append(message)
    return shown


def as_tags(messages: Sequence[Message]) -> tuple[list[Message], str | None]:
    """Write each exchange with tools into one message of the assistant's.

    If the messages end with a result, the assistant is still writing. That message's text so far is returned apart.
    """
    shown: list[Message] = []
    unanswered: dict[str, Call] = {}
    begun: str | None = None
    for message in messages:
        if message["role"] == "tool":
            call = unanswered.pop(message.get("tool_call_id") or next(iter(unanswered), ""), None)
            begun = (begun or "") + (_in_tags(call) if call else "") + RESULT.format(text=message["content"])
            continue
        if begun is not None:
            begun += "".join(map(_in_tags, unanswered.values()))
        unanswered = {call["id"]: call for call in message.get("tool_calls", ())}
        if message["role"] == "assistant":
            begun = (begun or "") + message["content"]
            if unanswered:
                continue
        if begun is not None:
            shown.append({"role": "assistant", "content": begun})
            begun = None
        if message["role"] != "assistant":
            shown.append(message)
    if unanswered:
        calls = "".join(map(_in_tags, unanswered.values()))
        return [*shown, {"role": "assistant", "content": f"{begun}{calls}"}], None
    return shown, begun


def in_tags(message: Message) -> str:
    """Return an assistant's message with its calls between tags."""
    return message["content"] + "".join(map(_in_tags, message.get("tool_calls", ())))


def parsed_arguments(written: Any) -> dict[str, Any]:
    """Return a call's arguments as a dict. Text that is no JSON object is the value of one argument, `input`."""
    if not isinstance(written, str):
        return written
    try:
        arguments = json.loads(written)
        # JSON can spell half of a surrogate pair, which no tokenizer takes.
        json.dumps(arguments, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        arguments = None
    return arguments if isinstance(arguments, dict) else {"input": written}


def _with_parsed_arguments(call: Call) -> Call:
    function = call["function"]
    return {**call, "function": {**function, "arguments": parsed_arguments(function["arguments"])}}


def _in_tags(call: Call) -> str:
    return "<{name}>{arguments}</{name}>".format_map(call["function"])
