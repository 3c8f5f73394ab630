"""Chat messages to token ids, and sampled ids back to text, for any model family."""

import functools
import json
import re
from collections.abc import Sequence
from typing import Any

from cachetools import LRUCache
from jinja2 import TemplateError

from verl_arena.errors import ArenaError
from verl_arena.problem import Message
from verl_arena.text import reasoning

KNOWN_MARKERS = (
    (reasoning.OPEN, reasoning.CLOSE),
    ("[THINK]", "[/THINK]"),
    ("<|channel>", "<channel|>"),
    ("<seed:think>", "</seed:think>"),
)
# A Unicode noncharacter brackets the number of a control token in someone's text while the template is rendered.
_ESCAPE = "\ufdd0"
_ANSWER = "\ufdd1"
"""Another stands for an answer, to find what the template writes after one."""
_EXCHANGE = ({"role": "user", "content": "?"}, {"role": "assistant", "content": _ANSWER})
_PROMPTS_KEPT = 256
"""A problem's samples and their replays repeat the same prompts."""


class Chat:
    def __init__(
        self, tokenizer: Any, template_kwargs: dict[str, Any] | None = None, markers: tuple[str, str] | None = None
    ) -> None:
        if not tokenizer.chat_template:
            raise ArenaError(
                f"{tokenizer.name_or_path} has no chat template. Set actor_rollout_ref.model.custom_chat_template."
            )
        self.tokenizer = tokenizer
        self._kwargs = template_kwargs or {}
        added = tokenizer.added_tokens_decoder
        self._added = set(added)
        names = {token.content for token in added.values()}
        self._markers = markers or next((pair for pair in KNOWN_MARKERS if pair[1] in names), KNOWN_MARKERS[0])
        self._controls = {token.content: index for index, token in added.items() if token.special}
        self._silent = {index for name, index in self._controls.items() if name not in self._markers}
        longest_first = sorted([*self._controls, _ESCAPE], key=len, reverse=True)
        self._control = re.compile("(" + "|".join(map(re.escape, longest_first)) + ")")
        self._escapes = {name: f"{_ESCAPE}{number}{_ESCAPE}" for number, name in enumerate(longest_first)}
        self._escaped = longest_first
        self._encoded: LRUCache[tuple[str, bool, str], list[int]] = LRUCache(_PROMPTS_KEPT)
        generation_prompt = self.render([{"role": "user", "content": "?"}]).rpartition("?")[2]
        self._takes_system = self._shows_system()
        self.opens_reasoning = reasoning.after_reasoning(self._standard_markers(generation_prompt)) is None

    def encode(self, messages: Sequence[Message], think: bool = True, tools: Sequence[Any] = ()) -> list[int]:
        """The prompt's ids. Only the template can write control tokens: inside a message they stay plain text.

        Without `think`, the answer's first token comes after any reasoning. `tools` are schemas to show.
        """
        key = repr(messages), think, repr(tools)
        if key not in self._encoded:
            self._encoded[key] = self._encode(messages, think, tools=tools)
        return list(self._encoded[key])

    def continued(self, ids: Sequence[int], messages: Sequence[Message], think: bool = True) -> list[int]:
        """The ids of a prompt and its answer as they are, and then the prompt for an answer to further messages."""
        more = self._encode([*_EXCHANGE, *messages], think, after=_ANSWER)
        return [*ids, *(more[1:] if more[0] == ids[-1] and more[0] in self._silent else more)]

    def encode_after(
        self, mark: str, messages: Sequence[Message], tools: Sequence[Any], generation_prompt: bool = True
    ) -> list[int]:
        """The ids of what follows a mark in one of the messages."""
        return self._encode(messages, True, mark, tools, generation_prompt)

    def is_control(self, index: int) -> bool:
        return index in self._silent

    def is_added(self, index: int) -> bool:
        """Such a token is never part of a longer one."""
        return index in self._added

    @functools.cached_property
    def end_id(self) -> int:
        """The token that ends an answer."""
        first = self._encode([*_EXCHANGE, _EXCHANGE[0]], think=True, after=_ANSWER)[0]
        return first if first in self._silent else self.tokenizer.eos_token_id

    def _shows_system(self) -> bool:
        """Some templates refuse a system message, and some drop it."""
        try:
            return _ANSWER in self.render([{"role": "system", "content": _ANSWER}, _EXCHANGE[0]])
        except TemplateError:
            return False

    def _encode(
        self,
        messages: Sequence[Message],
        think: bool,
        after: str | None = None,
        tools: Sequence[Any] = (),
        generation_prompt: bool = True,
    ) -> list[int]:
        if not self._takes_system:
            messages = _without_system(messages)

        def rendered(messages: Sequence[Message], tools: Sequence[Any]) -> str:
            text = self.render(messages, think, tools, generation_prompt)
            return text.partition(after)[2] if after else text

        def escape(text: str) -> str:
            return self._control.sub(lambda found: self._escapes[found[0]], text)

        schemas = json.dumps(list(tools), ensure_ascii=False)
        if not any(map(self._control.search, (schemas, *(message["content"] for message in messages)))):
            return self.tokenizer.encode(rendered(messages, tools), add_special_tokens=False)
        escaped = [{**message, "content": escape(message["content"])} for message in messages]
        # The odd pieces are the escaped names' numbers, and the control tokens between them are the template's own.
        ids: list[int] = []
        plain = ""
        for position, piece in enumerate(rendered(escaped, json.loads(escape(schemas))).split(_ESCAPE)):
            if position % 2:
                plain += self._escaped[int(piece)]
                continue
            for part in self._control.split(piece):
                if part in self._controls:
                    ids += [*self.encode_text(plain), self._controls[part]]
                    plain = ""
                else:
                    plain += part
        return ids + self.encode_text(plain)

    def encode_text(self, text: str) -> list[int]:
        """The ids of text that holds no control tokens, whatever it spells."""
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def encode_answer(self, text: str, is_start: bool = True) -> list[int]:
        """The reverse of `decode`: reasoning gets the model's own markers, but for one that the template writes."""
        if is_start and self.opens_reasoning:
            text = text.removeprefix(reasoning.OPEN)
        own = dict(zip((reasoning.OPEN, reasoning.CLOSE), self._markers, strict=True))
        if not self._controls.keys() & own.values():
            return self.encode_text(re.sub("|".join(own), lambda found: own[found[0]], text))
        ids: list[int] = []
        for piece in re.split(f"({'|'.join(own)})", text):
            ids += (
                self.tokenizer.encode(own[piece], add_special_tokens=False) if piece in own else self.encode_text(piece)
            )
        return ids

    def decode(self, ids: Sequence[int], continued: bool = False) -> str:
        """What the model wrote, without control tokens and with its reasoning between `<think>` and `</think>`."""
        text = self._standard_markers(self.tokenizer.decode([index for index in ids if index not in self._silent]))
        # Reasoning that the template opened and the model never closed would otherwise read as a plain answer.
        if self.opens_reasoning and not continued and reasoning.CLOSE not in text:
            return reasoning.OPEN + text
        return text

    def after_reasoning(self, ids: Sequence[int]) -> str:
        """What the model wrote after its reasoning, control tokens included."""
        if reasoning.after_reasoning(self.decode(ids)) is None:
            return ""
        return str(self.tokenizer.decode(ids)).rpartition(self._markers[1])[2]

    def cut(self, text: str, tokens: int) -> str:
        """The start of a text, in at most this many tokens."""
        ids = self.encode_text(text[: 64 * tokens])
        return text if len(ids) <= tokens and len(text) <= 64 * tokens else self.tokenizer.decode(ids[:tokens])

    def render(
        self, messages: Sequence[Message], think: bool = True, tools: Sequence[Any] = (), generation_prompt: bool = True
    ) -> str:
        kwargs = self._kwargs if think else {**self._kwargs, "enable_thinking": False}
        kwargs = {**kwargs, "tools": list(tools)} if tools else kwargs
        text = self.tokenizer.apply_chat_template(
            list(messages), add_generation_prompt=generation_prompt, tokenize=False, **kwargs
        )
        # Some templates open a reasoning block whatever they are told.
        return text + self._markers[1] if not think and text.rstrip().endswith(self._markers[0]) else text

    def _standard_markers(self, text: str) -> str:
        return text.replace(self._markers[0], reasoning.OPEN).replace(self._markers[1], reasoning.CLOSE)


def _without_system(messages: Sequence[Message]) -> list[Message]:
    """A system message's text begins the message that follows it."""
    joined: list[Message] = []
    waiting: list[str] = []
    for message in messages:
        waiting.append(message["content"])
        if message["role"] != "system":
            joined.append({**message, "content": "\n\n".join(waiting)})
            waiting = []
    return [*joined, {"role": "user", "content": "\n\n".join(waiting)}] if waiting else joined
