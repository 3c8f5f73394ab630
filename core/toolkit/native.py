"""Calls in a model's own form: its chat template shows the tools and their results, and a parser reads its calls."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from jinja2 import TemplateError

from verl_arena.episode import ToolCall, Turn
from verl_arena.errors import ArenaError
from verl_arena.problem import Message
from verl_arena.text.chat import Chat
from verl_arena.toolkit.tool import Asked, Offered

JSON = "json"
_MARK = "ARENAPROBE"
_ASKING: Message = {"role": "user", "content": "?"}
_MOST_OBJECTS = 64
_PROBED = Offered(
    "probe_tool", "Probes.", {"type": "object", "properties": {"text": {"type": "string"}}}, dict, source=None
)


class Parser(Protocol):
    stops: tuple[str, ...]
    opening: str | None
    """What a call begins with, so that a malformed one is noticed."""

    async def parse(self, text: str, tools: Sequence[Offered]) -> list[Asked]: ...


FindParsers = Callable[[Any, str | None], Sequence[Parser]]
"""For a tokenizer: the parser of this name, or with None all that might fit."""


class JsonParser:
    """Objects with a name and arguments, wherever they stand, as Llama 3 writes them."""

    stops: tuple[str, ...] = ()
    opening: str | None = None

    async def parse(self, text: str, tools: Sequence[Offered]) -> list[Asked]:
        calls, end = [], 0
        for start in list(re.finditer(r'\{\s*"(?:name|type|arguments|parameters)"', text))[:_MOST_OBJECTS]:
            with contextlib.suppress(ValueError, RecursionError):
                found, found_end = json.JSONDecoder().raw_decode(text, start.start())
                arguments = found.get("arguments", found.get("parameters"))
                if start.start() >= end and isinstance(found.get("name"), str) and arguments is not None:
                    calls.append(asked_with(found["name"], json.dumps(arguments, ensure_ascii=False)))
                    end = found_end
        return calls


def asked_with(name: str, written: str, id: str | None = None) -> Asked:
    """From its arguments as JSON text, which some models put into a JSON string once more."""
    arguments: Any = written or "{}"
    with contextlib.suppress(ValueError, RecursionError):
        for _ in range(2):
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    return Asked(name, written, arguments, id=id)


async def choose_parser(chat: Chat, name: str | None, find_parsers: FindParsers, key: str) -> Parser:
    """The first that reads back a call which the template has written."""
    model = chat.tokenizer.name_or_path
    call = Asked(_PROBED.name, "", {"text": _MARK})
    messages = [_ASKING, *_exchange([call], ["probe result"])]
    try:
        prompt = chat.render([_ASKING], tools=[_PROBED.schema])
        whole = chat.render(messages, tools=[_PROBED.schema])
    except (TemplateError, TypeError) as error:
        raise ArenaError(f"{key}: the chat template of {model} fails on tools ({error}). Use tags.") from None
    if _PROBED.description not in prompt or _MARK not in whole or "probe result" not in whole:
        raise ArenaError(f"{key}: the chat template of {model} shows no tools, calls or results. Use tags.")
    parsers = [JsonParser()] if name == JSON else find_parsers(chat.tokenizer, name)
    if name:
        return parsers[0]
    written = whole[whole.rindex("?", 0, whole.index(_MARK)) :].partition("probe result")[0]
    for parser in (*parsers, JsonParser()):
        found = await parser.parse(written, [_PROBED])
        if [(own.name, own.arguments) for own in found] == [(call.name, call.arguments)]:
            return parser
    raise ArenaError(
        f"{key}: no parser reads the calls of {model}, such as {written[1:200]!r}. Use tags, or register a "
        "ToolParser with verl in a file of arena.imports, and name it here."
    )


class Native:
    """Each call ends a message of the model's, and the turn's text is its last message."""

    def __init__(self, chat: Chat, tools: Sequence[Offered], parser: Parser) -> None:
        self._chat, self._tools, self._parser = chat, tools, parser
        self.schemas = tuple(tool.schema for tool in tools)
        self.stops = parser.stops

    def introduce(self, messages: list[Message]) -> list[Message]:
        return messages

    def decode(self, ids: Sequence[int], is_first: bool) -> str:
        return self._chat.decode(ids)

    async def calls_in(self, ids: Sequence[int]) -> list[Asked]:
        """One that the model only thinks about is none."""
        text = self._chat.after_reasoning(ids)
        calls = await self._parser.parse(text, self._tools)
        if not calls and self._parser.opening and self._parser.opening in text:
            written = text.partition(self._parser.opening)[2].strip()
            return [Asked("", written, fault="the call is malformed, and could not be read")]
        return calls

    def results(self, last_id: int, asked: Sequence[Asked], calls: Sequence[ToolCall]) -> list[int]:
        """What the template writes after the model's last token. The model's own ids are never written again."""
        known = [tool.name for tool in self._tools]
        shown = [replace(own, name=own.name if own.name in known else known[0], arguments={}) for own in asked]
        shown[-1] = replace(shown[-1], arguments={"text": _MARK})
        results = [call.result for call in calls]
        after_call = functools.partial(self._chat.encode_after, _MARK, tools=self.schemas)
        try:
            ids = after_call([_ASKING, *_exchange(shown, results)])
        except TemplateError:
            # Some take only one call in a message.
            ids = after_call([_ASKING, *_exchange(shown[-1:], ["\n\n".join(results)])])
        # It begins with the end of the stand-in call, which the model has written in its own way.
        before_result = after_call([_ASKING, *_exchange(shown[-1:], [""])[:1]], generation_prompt=False)
        closing = ids[: len(before_result) + 1]
        if last_id in closing and self._chat.is_added(last_id):
            return ids[closing.index(last_id) + 1 :]
        return ids[next((place for place, index in enumerate(ids) if self._chat.is_control(index)), 0) :]

    def text_of(self, turn: Turn) -> str:
        return turn.exchanges[-1]


def _exchange(calls: Sequence[Asked], results: Sequence[str]) -> list[Any]:
    """A message with these calls, and one for each result."""
    # Some templates want ids of nine letters or digits.
    ids = [f"call{place:05d}" for place in range(len(calls))]
    listed = [
        {"id": id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for id, call in zip(ids, calls, strict=True)
    ]
    answers = [
        {"role": "tool", "tool_call_id": id, "name": call.name, "content": result}
        for id, call, result in zip(ids, calls, results, strict=True)
    ]
    return [{"role": "assistant", "content": "", "tool_calls": listed}, *answers]
