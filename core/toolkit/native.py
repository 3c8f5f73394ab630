"""Calls in a model's own form: its chat template shows the tools and their results, and a parser reads its calls."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from jinja2 import TemplateError

from verl_arena.errors import ArenaError
from verl_arena.text.chat import Chat
from verl_arena.toolkit.syntax import json_call
from verl_arena.toolkit.tool import Asked, Offered
from verl_arena.toolkit.values import JSON
from verl_arena.types.message import Message, call_of
from verl_arena.types.turn import Turn

BARE_OBJECTS = "json"
_MARK = "ARENAPROBE"
_ASKING: Message = {"role": "user", "content": "?"}
_MOST_MISSES = 64
"""Of places that begin as a call does and are none. Each may take a scan of the whole message."""
_PROBED = Offered(
    "probe_tool", "Probes.", {"type": "object", "properties": {"text": {"type": "string"}}}, dict, source=None
)


class Parser(Protocol):
    stops: tuple[str, ...]
    opening: str | None
    """What every message with a call holds, if that is known."""
    starts: str
    """A regular expression for the place where a message's calls begin."""

    async def parse(self, text: str, tools: Sequence[Offered]) -> list[Asked]: ...


FindParsers = Callable[[Any, str | None], Sequence[Parser]]
"""For a tokenizer: the parser of this name, or with None all that might fit."""


class JsonParser:
    """Objects with a name and arguments, wherever they stand, as Llama 3 writes them."""

    stops: tuple[str, ...] = ()
    opening: str | None = None
    starts = r'\{\s*"(?:name|type|arguments|parameters)"'

    async def parse(self, text: str, tools: Sequence[Offered]) -> list[Asked]:
        starts = re.compile(self.starts)
        named = re.compile(r'\{\s*(?:"type":\s*"function",\s*)?"name":\s*"([^"]*)"')
        calls: list[Asked] = []
        position, misses = 0, 0
        while misses < _MOST_MISSES and (start := starts.search(text, position)):
            position = start.end()
            try:
                name, arguments, end = json_call(text, start.start())
            except ValueError:
                head = named.match(text, start.start())
                if head and any(tool.name == head[1] for tool in tools):
                    return [*calls, malformed(text[start.start() :])]
                arguments = None
            if arguments is None:
                misses += 1
            else:
                calls.append(asked_with(name, arguments))
                position = end
        return calls


def asked_with(name: str, written: str, id: str | None = None) -> Asked:
    """From its arguments as JSON text, which some models put into a JSON string once more."""
    arguments: Any = written or "{}"
    with contextlib.suppress(ValueError, RecursionError):
        for _ in range(2):
            arguments = JSON.decode(arguments) if isinstance(arguments, str) else arguments
    return Asked(name, written, arguments, id=id)


def malformed(written: str) -> Asked:
    return Asked("", written.strip(), fault="the call is malformed, and could not be read")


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
    parsers = [JsonParser()] if name == BARE_OBJECTS else find_parsers(chat.tokenizer, name)
    if name:
        return parsers[0]
    written = whole[whole.rindex("?", 0, whole.index(_MARK)) :].partition("probe result")[0]
    # Kimi's calls name their tool in their id.
    written = written.replace(_call_id(0), f"functions.{call.name}:0")
    for parser in (*parsers, JsonParser()):
        found = await parser.parse(written, [_PROBED]) if (parser.opening or "") in written else []
        if [(own.name, own.arguments) for own in found] == [(call.name, call.arguments)]:
            return parser
    raise ArenaError(
        f"{key}: no parser reads the calls of {model}, such as {written[1:200]!r}. Use tags, or register a "
        "ToolParser with verl in a file of arena.imports, and name it here."
    )


class Native:
    """Each call ends a message of the model's, and the turn's text is its last message."""

    is_tags = False

    def __init__(self, chat: Chat, tools: Sequence[Offered], parser: Parser) -> None:
        self._chat, self._tools, self._parser = chat, tools, parser
        self.schemas = tuple(tool.schema for tool in tools)
        self.stops = parser.stops

    def introduce(self, messages: list[Message]) -> list[Message]:
        return messages

    def decode(self, ids: Sequence[int], follows_result: bool = False) -> str:
        return self._chat.decode(ids, self._is_reasoning(follows_result))

    async def calls_in(self, ids: Sequence[int], follows_result: bool = False) -> list[Asked]:
        """One that the model only thinks about is none."""
        text = await self._outside_reasoning(self._chat.tokenizer.decode(ids), follows_result)
        return await self._parser.parse(text, self._tools)

    def before_calls(self, ids: Sequence[int], first: Asked, follows_result: bool) -> str:
        """Return what a message with calls says before them, with its reasoning."""
        text = self._chat.tokenizer.decode(ids)
        start = re.compile(self._parser.starts).search(text, self._end_of_reasoning(text, follows_result))
        before = self._chat.tokenizer.encode(text[: start.start()] if start else "", add_special_tokens=False)
        return self.decode(before, follows_result)

    def _is_reasoning(self, follows_result: bool) -> bool:
        """Tell whether the model's message begins inside its reasoning."""
        return self._chat.reasons_after_results if follows_result else self._chat.opens_reasoning

    def _end_of_reasoning(self, text: str, follows_result: bool) -> int:
        """Return where the reasoning ends that a message begins with."""
        if not self._chat.markers:
            return 0
        opening, closing = self._chat.markers
        if self._is_reasoning(follows_result) or text.lstrip().startswith(opening):
            return len(text) - len(text.partition(closing)[2])
        return 0

    async def _outside_reasoning(self, text: str, follows_result: bool) -> str:
        """Remove the reasoning. A marker inside a call's arguments is text, and neither opens nor closes any."""
        if not self._chat.markers:
            return text
        opening, closing = self._chat.markers
        text = text[self._end_of_reasoning(text, follows_result) :]
        first, *rest = re.split(f"({re.escape(opening)}|{re.escape(closing)})", text)
        if not rest:
            return text
        # Only the parser knows what is an argument. So each marker is given a number, to see which come back in one.
        pieces = list(zip(rest[::2], rest[1::2], strict=True))
        numbered = first + "".join(f"{_MARK}{number}_{after}" for number, (_, after) in enumerate(pieces))
        written = "".join(call.written for call in await self._parser.parse(numbered, self._tools) if not call.fault)
        in_arguments = set(re.findall(rf"{_MARK}(\d+)_", written))
        kept, is_inside = first, False
        for number, (marker, after) in enumerate(pieces):
            if str(number) in in_arguments:
                after = marker + after
            else:
                if marker == closing and not is_inside:
                    kept = ""  # The reasoning began without its marker.
                is_inside = marker == opening
            kept += "" if is_inside else after
        return kept

    def continued(
        self, ids: Sequence[int], asked: Sequence[Asked], results: Sequence[str], later: Sequence[Message] = ()
    ) -> list[int]:
        """Return ids that end with calls, and then what the template writes for their results and any later messages.

        The model's own ids are never written again.
        """
        known = [tool.name for tool in self._tools]
        shown = [replace(own, name=own.name if own.name in known else known[0], arguments={}) for own in asked]
        shown[-1] = replace(shown[-1], arguments={"text": _MARK})
        after_call = functools.partial(self._chat.encode_after, _MARK, tools=self.schemas)
        more = []
        with contextlib.suppress(TemplateError):
            more = after_call([_ASKING, *_exchange(shown, results), *later])
        if not more:
            # Some templates refuse a second call in a message, or leave it out.
            more = after_call([_ASKING, *_exchange(shown[-1:], ["\n\n".join(results)]), *later])
        # It begins with the end of the stand-in call, which the model has written in its own way.
        before_result = after_call([_ASKING, *_exchange(shown[-1:], [""])[:1]], generation_prompt=False)
        closing = more[: len(before_result) + 1]
        if ids[-1] in closing and self._chat.is_added(ids[-1]):
            start = closing.index(ids[-1]) + 1
        else:
            start = next((place for place, index in enumerate(more) if self._chat.is_control(index)), 0)
        return [*ids, *more[start:]]

    def text_of(self, turn: Turn) -> str:
        return turn.exchanges[-1]


def _call_id(place: int) -> str:
    """Some templates want ids of nine letters or digits."""
    return f"call{place:05d}"


def _exchange(calls: Sequence[Asked], results: Sequence[str]) -> list[Any]:
    """A message with these calls, and one for each result."""
    ids = [call.id or _call_id(place) for place, call in enumerate(calls)]
    listed = [call_of(id, call.name, call.arguments) for id, call in zip(ids, calls, strict=True)]
    answers = [
        {"role": "tool", "tool_call_id": id, "name": call.name, "content": result}
        for id, call, result in zip(ids, calls, results, strict=True)
    ]
    return [{"role": "assistant", "content": "", "tool_calls": listed}, *answers]
