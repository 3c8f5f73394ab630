"""Reading a reply of an OpenAI-compatible chat server."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from verl_arena.errors import PromptRefused
from verl_arena.utils.outside import encodable
from verl_arena.utils.secrets import without_known

_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks", "extra_content")
"""Where servers put a message's reasoning, or its signature. Several refuse a tool's result without it."""
_MATCHED_STOP = ("stop_reason", "matched_stop")
"""vLLM's and SGLang's names for the stop string that ended an answer."""


@dataclass(frozen=True)
class Reply:
    text: str
    truncated: bool
    calls: list[dict[str, Any]] = field(default_factory=list)
    """As the API lists them."""
    message: dict[str, Any] = field(default_factory=dict)
    """Its content and reasoning as they came, to send back with the results of its calls."""
    may_lack_stop: bool = False
    """A stop string may have ended it, and the server has not said which."""

    @property
    def reasoning_fields(self) -> dict[str, Any]:
        return {name: self.message[name] for name in _REASONING if name in self.message}

    def up_to(self, stops: Sequence[str]) -> "Reply":
        """End the reply after the first stop string in its text, as a local model's would end."""
        ends = [self.text.index(stop) + len(stop) for stop in stops if stop and stop in self.text]
        return Reply(self.text[: min(ends)], truncated=False) if ends else self


def read_reply(body: Any, stops: Sequence[str]) -> Reply:
    """Read a chat completion. A server leaves out the one of `stops` that it met, which is put back here."""
    choice = body["choices"][0]
    message, finish = choice["message"], choice.get("finish_reason")
    if finish in ("error", "content_filter"):
        raise PromptRefused(f"The endpoint failed to finish its answer, for the reason {finish!r}.")
    text = without_known(encodable(_text_of(message.get("content")) or message.get("refusal") or ""))
    calls = [_call(call, place) for place, call in enumerate(message.get("tool_calls") or ())]
    kept = {name: message[name] for name in _REASONING if message.get(name) is not None}
    kept |= {"role": "assistant", "content": message.get("content") or None}
    reply = Reply(text, finish == "length", calls, kept)
    if not stops or calls or reply.truncated:
        return reply
    stop = matched_stop(choice, stops)
    if stop is None:
        return replace(reply, may_lack_stop=True)
    return replace(reply, text=text.removesuffix(stop) + stop)


def matched_stop(choice: Mapping[str, Any], stops: Sequence[str]) -> str | None:
    """Return the stop string that ended an answer, no text if an end token did, and None if the server is silent."""
    for matched in (choice[name] for name in _MATCHED_STOP if name in choice):
        if matched in stops:
            return str(matched)
        if not isinstance(matched, str):
            return ""
    return None


def _text_of(content: Any) -> str:
    """Content is text, or a list of parts. A part that holds reasoning is no part of the answer."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        return "".join(map(_text_of, content))
    kind = content.get("type", "text")
    if kind in ("text", "output_text"):
        return _text_of(content["text"])
    if kind == "refusal":
        return _text_of(content["refusal"])
    return "" if "thinking" in kind or "reasoning" in kind else f"[{kind}, which cannot be shown]"


def _call(call: Mapping[str, Any], place: int) -> dict[str, Any]:
    given = call["function"].get("arguments") or "{}"
    arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    function = {"name": str(call["function"]["name"]), "arguments": encodable(arguments)}
    return {**call, "type": "function", "id": call.get("id") or f"call{place:05d}", "function": function}
