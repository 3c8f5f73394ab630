"""Chat messages to token ids, and sampled ids back to text, for any model family."""

import re
from collections.abc import Sequence
from typing import Any

from cachetools import LRUCache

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
        names = {token.content for token in added.values()}
        self._markers = markers or next((pair for pair in KNOWN_MARKERS if pair[1] in names), KNOWN_MARKERS[0])
        self._controls = {token.content: index for index, token in added.items() if token.special}
        self._silent = {index for name, index in self._controls.items() if name not in self._markers}
        longest_first = sorted([*self._controls, _ESCAPE], key=len, reverse=True)
        self._control = re.compile("(" + "|".join(map(re.escape, longest_first)) + ")")
        self._escapes = {name: f"{_ESCAPE}{number}{_ESCAPE}" for number, name in enumerate(longest_first)}
        self._escaped = longest_first
        self._encoded: LRUCache[tuple[str, bool], list[int]] = LRUCache(_PROMPTS_KEPT)
        generation_prompt = self._render([{"role": "user", "content": "?"}]).rpartition("?")[2]
        self._opens_reasoning = reasoning.after_reasoning(self._standard_markers(generation_prompt)) is None

    def encode(self, messages: Sequence[Message], think: bool = True) -> list[int]:
        """The prompt's ids. Only the template can write control tokens: inside a message they stay plain text.

        Without `think`, the answer's first token comes after any reasoning.
        """
        key = repr(messages), think
        if key not in self._encoded:
            self._encoded[key] = self._encode(messages, think)
        return list(self._encoded[key])

    def _encode(self, messages: Sequence[Message], think: bool) -> list[int]:
        if not any(self._control.search(message["content"]) for message in messages):
            return self.tokenizer.encode(self._render(messages, think), add_special_tokens=False)
        escaped = [
            {**message, "content": self._control.sub(lambda found: self._escapes[found[0]], message["content"])}
            for message in messages
        ]
        # The odd pieces are the escaped names' numbers, and the control tokens between them are the template's own.
        ids: list[int] = []
        plain = ""
        for position, piece in enumerate(self._render(escaped, think).split(_ESCAPE)):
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

    def decode(self, ids: Sequence[int], continued: bool = False) -> str:
        """What the model wrote, without control tokens and with its reasoning between `<think>` and `</think>`."""
        text = self._standard_markers(self.tokenizer.decode([index for index in ids if index not in self._silent]))
        # Reasoning that the template opened and the model never closed would otherwise read as a plain answer.
        if self._opens_reasoning and not continued and reasoning.CLOSE not in text:
            return reasoning.OPEN + text
        return text

    def cut(self, text: str, tokens: int) -> str:
        """The start of a text, in at most this many tokens."""
        ids = self.encode_text(text[: 64 * tokens])
        return text if len(ids) <= tokens and len(text) <= 64 * tokens else self.tokenizer.decode(ids[:tokens])

    def _render(self, messages: Sequence[Message], think: bool = True) -> str:
        kwargs = self._kwargs if think else {**self._kwargs, "enable_thinking": False}
        text = self.tokenizer.apply_chat_template(list(messages), add_generation_prompt=True, tokenize=False, **kwargs)
        # Some templates open a reasoning block whatever they are told.
        return text + self._markers[1] if not think and text.rstrip().endswith(self._markers[0]) else text

    def _standard_markers(self, text: str) -> str:
        return text.replace(self._markers[0], reasoning.OPEN).replace(self._markers[1], reasoning.CLOSE)
