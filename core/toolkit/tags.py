"""Calls as `<NAME>argument</NAME>`. That form needs nothing from a chat template, so it works for any model."""

import html
import json
import re
from collections.abc import Sequence
from typing import Any

from verl_arena.settings.arena import RoleSettings
from verl_arena.text.calls import RESULT
from verl_arena.text.chat import Chat
from verl_arena.text.prompts import fill
from verl_arena.text.reasoning import CLOSE, OPEN
from verl_arena.toolkit.tool import Asked, Offered
from verl_arena.toolkit.values import JSON, from_text
from verl_arena.types.message import Message
from verl_arena.types.turn import Turn


class Tags:
    """The whole exchange is one message of the model's."""

    is_tags = True
    schemas = ()

    def __init__(self, chat: Chat, tools: Sequence[Offered], role: RoleSettings) -> None:
        self._chat = chat
        self._tools = {tool.name: tool for tool in tools}
        self._template = role.tool_prompt
        self.stops = tuple(f"</{name}>" for name in self._tools)

    def introduce(self, messages: list[Message]) -> list[Message]:
        if not (self._template and self._tools):
            return messages
        text = fill(self._template, {"tools": "\n".join(map(_description, self._tools.values()))})
        first, *rest = messages
        if first["role"] == "system" and first["content"].endswith(text):
            return messages
        if first["role"] == "system":
            return [{**first, "content": f"{first['content']}\n\n{text}"}, *rest]
        return [{"role": "system", "content": text}, *messages]

    def decode(self, ids: Sequence[int], follows_result: bool = False) -> str:
        return self._chat.decode(ids, False if follows_result else None)

    async def calls_in(self, ids: Sequence[int], follows_result: bool = False) -> list[Asked]:
        # With its markers and control tokens as they are, since an argument may spell one.
        text = self._chat.tokenizer.decode(ids)
        closing = re.search("|".join(map(re.escape, self.stops)), text)
        if not closing:
            return []
        name = closing[0][2:-1]
        written = _after_opening(text[: closing.start()], f"<{name}>")
        if written is None:
            return [Asked(name, "", fault=f"a call starts with <{name}>")]
        return [Asked(name, written, _arguments(self._tools[name], written))]

    def before_calls(self, ids: Sequence[int], first: Asked, follows_result: bool) -> str:
        """Return what a message with a call says before it, with its reasoning."""
        call = rf"<{re.escape(first.name)}>\s*{re.escape(first.written)}"
        return re.split(call, self.decode(ids, follows_result), maxsplit=1)[0]

    def continued(
        self, ids: Sequence[int], asked: Sequence[Asked], results: Sequence[str], later: Sequence[Message] = ()
    ) -> list[int]:
        """Return ids that end with a call, and then its result and any later messages."""
        ids = [*ids, *self._chat.encode_text(fill(RESULT, {"text": results[0]}))]
        return self._chat.continued(ids, later, tags=True) if later else ids

    def text_of(self, turn: Turn) -> str:
        text = self._chat.decode([index for index, own in zip(turn.ids, turn.mask, strict=True) if own])
        # A marker in an argument would hide the answer after it from every reward, as if it were reasoning.
        for call in turn.calls:
            if OPEN in call.argument or CLOSE in call.argument:
                name = re.escape(call.name)
                text = re.sub(rf"<{name}>\s*{re.escape(call.argument)}\s*</{name}>", _with_markers_escaped, text)
        return text


def _with_markers_escaped(call: re.Match[str]) -> str:
    return call[0].replace(OPEN, html.escape(OPEN)).replace(CLOSE, html.escape(CLOSE))


def _description(tool: Offered) -> str:
    shown = json.dumps(dict.fromkeys(tool.names, "...")) if len(tool.names) > 1 else "".join(tool.names)
    line = f"<{tool.name}>{shown}</{tool.name}> {tool.description}".rstrip()
    if not tool.names or tool.takes_plain_text:
        return line
    return f"{line}\nIts parameters: {json.dumps(tool.parameters, ensure_ascii=False)}"


def _after_opening(text: str, tag: str) -> str | None:
    """Return what follows the last opening tag, since prose may name it too, unless that is inside a JSON value."""
    starts = [found.end() for found in re.finditer(re.escape(tag), text)]
    for start in starts:
        if isinstance(_as_json(text[start:].strip()), dict | list):
            return text[start:].strip()
    return text[starts[-1] :].strip() if starts else None


def _as_json(written: str) -> Any:
    """Text that is no JSON stays as it is."""
    try:
        return JSON.decode(written)
    except (ValueError, RecursionError):
        return written


def _arguments(tool: Offered, written: str) -> Any:
    """A JSON object, or the value of a tool's only parameter."""
    parsed = _as_json(written)
    if not tool.names:
        return parsed if isinstance(parsed, dict) else {}
    if len(tool.names) > 1 or (isinstance(parsed, dict) and list(parsed) == tool.names):
        return parsed
    (name,) = tool.names
    is_quoted = isinstance(parsed, str) and not tool.takes_plain_text
    return {name: parsed if is_quoted else from_text(written, name, tool.parameters)}
