"""Finding the turn whose answer a caller has sent back as text, so that its sampled tokens are used as they are."""

import hashlib
import json
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from typing import Any

from cachetools import LRUCache

from verl_arena.text.calls import parsed_arguments
from verl_arena.text.reasoning import after_reasoning
from verl_arena.toolkit.tool import Offered
from verl_arena.types.message import Call, Message, read_message
from verl_arena.types.turn import Turn

_MOST_ALIKE = 64
"""Of turns with the same prompt and the same answer, this many can be continued."""


class Conversations:
    """The turns that a later request may continue. It is matched against all of them, since agents interleave."""

    def __init__(self, most_tokens: int | None = None) -> None:
        """With `most_tokens`, the turns that have been left alone for the longest are forgotten."""
        self._turns: MutableMapping[str, list[Turn]] = {}
        if most_tokens:
            self._turns = LRUCache(most_tokens, getsizeof=lambda turns: min(most_tokens, sum(map(_size, turns))))

    def add(self, turn: Turn, tools: Sequence[Any], messages: Sequence[Message], stops: Sequence[str]) -> None:
        """Remember the turn that answered these messages. A caller may have cut its text at one of the `stops`."""
        if not turn.messages:
            return
        for text in {turn.text, shown_text(turn, stops)}:
            digest = digest_of(turn.role, tools, [*messages, read_message(turn.message | {"content": text})])
            self._turns[digest] = [turn, *self._turns.get(digest, ())][:_MOST_ALIKE]

    def find(self, role: str, tools: Sequence[Any], messages: Sequence[Message]) -> tuple[Turn | None, list[Message]]:
        """Return the latest turn that the messages hold unedited, if any, and the messages that follow it."""
        digests = list(_digests(role, tools, messages))
        for place in reversed(range(len(messages) - 1)):
            if digests[place] not in self._turns:
                continue
            calls = messages[place].get("tool_calls", [])
            added = results_first(calls, messages[place + 1 :])
            if added is None:
                continue
            alike = self._turns[digests[place]]
            turn = next((turn for turn in alike if _ids(turn.tool_calls) == _ids(calls)), alike[0])
            # Of turns that look alike, each is continued once before any is continued again.
            alike.append(alike.pop(alike.index(turn)))
            # Some frameworks give calls new ids.
            for index, call in enumerate(turn.tool_calls):
                added[index] = added[index] | {"tool_call_id": call["id"]}
            return turn, added
        return None, list(messages)


def results_first(calls: Sequence[Call], messages: Sequence[Message]) -> list[Message] | None:
    """Return messages that begin with each call's result, with those in the calls' order. Otherwise return None."""
    results = {message.get("tool_call_id"): message for message in messages[: len(calls)] if message["role"] == "tool"}
    later = messages[len(calls) :]
    if results.keys() != set(_ids(calls)) or (later and later[0]["role"] == "tool"):
        return None
    return [*(results[call_id] for call_id in _ids(calls)), *later]


def shown_text(turn: Turn, stops: Iterable[str] = ()) -> str:
    """Return a turn's text as OpenAI's API would give it: without its reasoning, and up to the first stop string."""
    text = after_reasoning(turn.text) or ""
    if text != turn.text:
        text = text.lstrip()
    return cut_at(text, stops)


def cut_at(text: str, stops: Iterable[str]) -> str:
    return text[: min((text.index(stop) for stop in stops if stop in text), default=len(text))]


def digest_of(role: str, tools: Sequence[Any], messages: Sequence[Message]) -> str:
    """Return a hash of what a role is asked. The ids of calls, and how their JSON is spaced, are no part of it."""
    *_, digest = _digests(role, tools, messages)
    return digest


def _digests(role: str, tools: Sequence[Any], messages: Sequence[Message]) -> Iterator[str]:
    """Yield the hash of the conversation up to each message."""
    named = [tool.schema if isinstance(tool, Offered) else getattr(tool, "__name__", repr(tool)) for tool in tools]
    state = hashlib.sha256(json.dumps([role, named]).encode())
    for message in messages:
        content = message["content"].strip() if message["role"] == "assistant" else message["content"]
        functions = (call["function"] for call in message.get("tool_calls", ()))
        calls = [(function["name"], parsed_arguments(function["arguments"])) for function in functions]
        state.update(json.dumps([message["role"], content, calls], sort_keys=True).encode())
        yield state.hexdigest()[:32]


def _ids(calls: Sequence[Call]) -> list[str]:
    return [call["id"] for call in calls]


def _size(turn: Turn) -> int:
    """An endpoint's turn has no prompt ids, so its characters stand in for them."""
    return len(turn.ids) + (len(turn.prompt_ids) or len(repr(turn.messages)))
