"""Chat messages to token ids, and sampled ids back to text, for any model family."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from cachetools import LRUCache
from jinja2 import TemplateError

from verl_arena.errors import ArenaError
from verl_arena.text.calls import as_tags, for_template
from verl_arena.text.thinking import Channels, thinking_of
from verl_arena.types.message import Message, call_of, has_calls

# A Unicode noncharacter brackets the number of a control token in someone's text while the template is rendered.
_ESCAPE = "\ufdd0"
_ANSWER = "\ufdd1"
"""Another stands for an answer, to find what the template writes after one."""
_THOUGHT = "\ufdd2"
_EXCHANGE = ({"role": "user", "content": "?"}, {"role": "assistant", "content": _ANSWER})
_CALLING: tuple[Message, ...] = (
    _EXCHANGE[0],
    {"role": "assistant", "content": "", "tool_calls": [call_of("call00000", "probe_tool", {"text": "probe_call"})]},
    {"role": "tool", "tool_call_id": "call00000", "content": _ANSWER},
)
_CALLED = {"name": "probe_tool", "description": "Probes.", "parameters": {"type": "object", "properties": {}}}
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
        self._controls = {token.content: index for index, token in added.items() if token.special}
        self._thinking = thinking_of(tokenizer, markers, self._controls)
        self.markers = self._thinking.markers
        """The model's own for opening and closing its reasoning. A model that writes in channels has none."""
        self._silent = {index for name, index in self._controls.items() if name not in self.markers}
        longest_first = sorted([*self._controls, _ESCAPE], key=len, reverse=True)
        self._control = re.compile("(" + "|".join(map(re.escape, longest_first)) + ")")
        self._escapes = {name: f"{_ESCAPE}{number}{_ESCAPE}" for number, name in enumerate(longest_first)}
        self._escaped = longest_first
        self._encoded: LRUCache[tuple[str, bool, str, bool], list[int]] = LRUCache(_PROMPTS_KEPT)
        generation_prompt = self.render([{"role": "user", "content": "?"}]).rpartition("?")[2]
        self._takes_system = self._shows_system()
        self.opens_reasoning = self._thinking.is_opened_by(generation_prompt)
        if not markers:
            self._require_separate_reasoning()

    def encode(
        self, messages: Sequence[Message], think: bool = True, tools: Sequence[Any] = (), tags: bool = False
    ) -> list[int]:
        """The prompt's ids. Only the template can write control tokens: inside a message they stay plain text.

        Without `think`, the answer's first token comes after any reasoning. `tools` are schemas to show. Earlier calls
        are written between tags if `tags` asks for that, or if the template would drop them.
        """
        key = repr(messages), think, repr(tools), tags
        if key not in self._encoded:
            self._encoded[key] = self._prompt(messages, think, None, tools, tags)
        return list(self._encoded[key])

    def continued(
        self, ids: Sequence[int], messages: Sequence[Message], think: bool = True, tags: bool = False
    ) -> list[int]:
        """The ids of a prompt and its answer as they are, and then the prompt for an answer to further messages."""
        more = self._prompt([*_EXCHANGE, *messages], think, _ANSWER, (), tags)
        return [*ids, *(more[1:] if more[0] == ids[-1] and more[0] in self._silent else more)]

    def encode_after(
        self, mark: str | None, messages: Sequence[Message], tools: Sequence[Any], generation_prompt: bool = True
    ) -> list[int]:
        """The ids of what follows a mark in one of the messages, or with None, of all."""
        return self._encode(messages, True, mark, tools, generation_prompt)

    @functools.cached_property
    def shows_calls(self) -> bool:
        """Whether the template writes a tool call and its result."""
        return "probe_call" in self._with_a_call and _ANSWER in self._with_a_call

    @functools.cached_property
    def reasons_after_results(self) -> bool:
        """A template that opens the reasoning after a question may not do so after a result, or the reverse."""
        return self.shows_calls and self._thinking.is_opened_by(self._with_a_call.rpartition(_ANSWER)[2])

    @functools.cached_property
    def _with_a_call(self) -> str:
        try:
            return self.render(for_template(_CALLING), tools=[{"type": "function", "function": _CALLED}])
        except (TemplateError, TypeError):
            return ""

    def is_control(self, index: int) -> bool:
        return index in self._silent

    def is_added(self, index: int) -> bool:
        """Such a token is never part of a longer one."""
        return index in self._added

    @functools.cached_property
    def end_id(self) -> int:
        """The token that ends an answer."""
        if isinstance(self._thinking, Channels):
            return self.tokenizer.convert_tokens_to_ids("<|return|>")
        first = self._encode([*_EXCHANGE, _EXCHANGE[0]], think=True, after=_ANSWER)[0]
        return first if first in self._silent else self.tokenizer.eos_token_id

    def _require_separate_reasoning(self) -> None:
        """Refuse a model whose reasoning, as its template writes it, would be read as a part of its answer."""
        fields = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _THOUGHT)
        try:
            text = self.render([_EXCHANGE[0], {**_EXCHANGE[1], **fields}], generation_prompt=False)
        except TemplateError:
            return
        between = text.partition(_THOUGHT)[2].partition(_ANSWER)[0]
        if between and self.markers and self.markers[1] not in between:
            raise ArenaError(
                f"{self.tokenizer.name_or_path} ends its reasoning with {between!r}, so that would be taken for a part "
                "of its answer. Make it the run's model, and set arena.reasoning_markers to [OPENING, CLOSING]."
            )

    def _shows_system(self) -> bool:
        """Some templates refuse a system message, and some drop it."""
        try:
            return _ANSWER in self.render([{"role": "system", "content": _ANSWER}, _EXCHANGE[0]])
        except TemplateError:
            return False

    def _prompt(
        self, messages: Sequence[Message], think: bool, after: str | None, tools: Sequence[Any], tags: bool
    ) -> list[int]:
        begun = None
        if has_calls(messages) and (tags or not self.shows_calls):
            messages, begun = as_tags(messages)
        if begun is None:
            return self._encode(messages, think, after, tools)
        return self._encode(messages, False, after, tools) + self.encode_text(begun)

    def _encode(
        self,
        messages: Sequence[Message],
        think: bool,
        after: str | None = None,
        tools: Sequence[Any] = (),
        generation_prompt: bool = True,
    ) -> list[int]:
        messages = for_template(messages)
        if not self._takes_system:
            messages = _without_system(messages)

        def rendered(messages: Sequence[Message], tools: Sequence[Any]) -> str:
            text = self.render(messages, think, tools, generation_prompt)
            return text.partition(after)[2] if after else text

        def escape(text: str) -> str:
            return self._control.sub(lambda found: self._escapes[found[0]], text)

        given = [messages, list(tools)]
        escaped = _with_each_text(escape, given)
        if escaped == given:
            return self.tokenizer.encode(rendered(messages, tools), add_special_tokens=False)
        # The odd pieces are the escaped names' numbers, and the control tokens between them are the template's own.
        ids: list[int] = []
        plain = ""
        for position, piece in enumerate(rendered(*escaped).split(_ESCAPE)):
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
        return self._thinking.encode(text, is_start and self.opens_reasoning, self.encode_text)

    def decode(self, ids: Sequence[int], is_opened: bool | None = None) -> str:
        """What the model wrote, without control tokens and with its reasoning between `<think>` and `</think>`.

        `is_opened` says whether the ids begin inside the reasoning. By default they follow a usual prompt.
        """
        return self._thinking.decode(ids, self.opens_reasoning if is_opened is None else is_opened)

    def cut(self, text: str, tokens: int) -> str:
        """The start of a text, in at most this many tokens."""
        ids = self.encode_text(text[: 64 * tokens])
        if len(ids) <= tokens and len(text) <= 64 * tokens:
            return text
        # The last token may hold only a part of a character.
        return str(self.tokenizer.decode(ids[:tokens])).rstrip("\N{REPLACEMENT CHARACTER}")

    def render(
        self, messages: Sequence[Message], think: bool = True, tools: Sequence[Any] = (), generation_prompt: bool = True
    ) -> str:
        kwargs = self._kwargs if think else {**self._kwargs, "enable_thinking": False}
        kwargs = {**kwargs, "tools": list(tools)} if tools else kwargs
        text = self.tokenizer.apply_chat_template(
            list(messages), add_generation_prompt=generation_prompt, tokenize=False, **kwargs
        )
        return text if think else self._thinking.skipped(text)


def _with_each_text(change: Callable[[str], str], value: Any) -> Any:
    """Return a copy of nested lists and dicts in which every text has been changed, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {_with_each_text(change, key): _with_each_text(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_with_each_text(change, item) for item in value)
    return value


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
