"""How a model family sets its reasoning apart from its answer: between markers, or in channels."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from verl_arena.text.reasoning import CLOSE, OPEN, after_reasoning

KNOWN_MARKERS = (
    (OPEN, CLOSE),
    ("[THINK]", "[/THINK]"),
    ("<|channel>", "<channel|>"),
    ("<seed:think>", "</seed:think>"),
)
EncodeText = Callable[[str], list[int]]


class Markers:
    """The reasoning stands between two markers, of which the chat template may write the first."""

    def __init__(self, tokenizer: Any, markers: tuple[str, str], controls: dict[str, int]) -> None:
        self.markers: tuple[str, ...] = markers
        self._tokenizer = tokenizer
        self._own = dict(zip((OPEN, CLOSE), markers, strict=True))
        in_markers = [name for name in controls if any(name in marker for marker in markers)]
        self._are_controls = bool(in_markers)
        self._hidden = {index for name, index in controls.items() if name not in in_markers}
        # A marker of several tokens shares its control tokens with other text.
        self._shared = [name for name in in_markers if name not in markers]

    def is_opened_by(self, prompt: str) -> bool:
        """Tell whether what the model writes after this prompt begins as reasoning."""
        return after_reasoning(self._standard(prompt)) is None

    def skipped(self, prompt: str) -> str:
        """Make the answer come next, since some templates open a reasoning block whatever they are told."""
        return prompt + self._own[CLOSE] if prompt.rstrip().endswith(self._own[OPEN]) else prompt

    def decode(self, ids: Sequence[int], is_opened: bool) -> str:
        text = self._standard(self._tokenizer.decode([index for index in ids if index not in self._hidden]))
        for name in self._shared:
            text = text.replace(name, "")
        # Reasoning that the template opened and the model never closed would otherwise read as a plain answer.
        return OPEN + text if is_opened and CLOSE not in text else text

    def encode(self, text: str, is_opened: bool, encode_text: EncodeText) -> list[int]:
        text = text.removeprefix(OPEN) if is_opened else text
        if not self._are_controls:
            return encode_text(re.sub("|".join(self._own), lambda found: self._own[found[0]], text))
        return _encode_markers(text, self._own, self._tokenizer, encode_text)

    def _standard(self, text: str) -> str:
        return text.replace(self._own[OPEN], OPEN).replace(self._own[CLOSE], CLOSE)


class Channels:
    """gpt-oss writes several messages, each with a header that names its channel. Only `final` is the answer."""

    TOKENS = frozenset({"<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|call|>", "<|return|>"})
    _ANALYSIS = "<|channel|>analysis<|message|>"
    _FINAL = "<|channel|>final<|message|>"
    markers: tuple[str, ...] = ()

    def __init__(self, tokenizer: Any, controls: Collection[int]) -> None:
        self._tokenizer = tokenizer
        self._hidden = set(controls)
        self._names = {tokenizer.convert_tokens_to_ids(name): name for name in self.TOKENS}

    def is_opened_by(self, prompt: str) -> bool:
        """Tell whether what the model writes after this prompt begins as reasoning."""
        return not prompt.endswith(self._FINAL)

    def skipped(self, prompt: str) -> str:
        """Make the answer come next."""
        return prompt + self._FINAL

    def decode(self, ids: Sequence[int], is_opened: bool) -> str:
        """Text with no header goes on a message that the prompt began, so it stands as it is."""
        pieces = []
        for header, body, is_ended in self._messages(ids):
            if header is None or re.search(r"<\|channel\|>\s*final", header):
                pieces.append(body)
            else:
                pieces.append(OPEN + body + (CLOSE if is_ended else ""))
        return "".join(pieces)

    def encode(self, text: str, is_opened: bool, encode_text: EncodeText) -> list[int]:
        if is_opened and CLOSE in text and not text.startswith(OPEN):
            text = OPEN + text
        own = {OPEN: self._ANALYSIS, CLOSE: f"<|end|><|start|>assistant{self._FINAL}"}
        return _encode_markers(text, own, self._tokenizer, encode_text)

    def _messages(self, ids: Sequence[int]) -> Iterator[tuple[str | None, str, bool]]:
        """Yield each message's header, its text and whether it has ended. One cut off in its header has no text."""
        header: str | None = None
        is_in_header = False
        pending: list[int] = []
        for index in ids:
            name = self._names.get(index)
            if name in ("<|start|>", "<|channel|>"):
                if header is not None:
                    yield header, self._text(pending), True
                    header, pending = None, []
                is_in_header = True
                pending.append(index)
            elif name == "<|message|>" and header is None:
                header, pending, is_in_header = self._tokenizer.decode(pending), [], False
            elif name in ("<|end|>", "<|call|>", "<|return|>"):
                if not is_in_header:
                    yield header, self._text(pending), True
                header, pending, is_in_header = None, [], False
            else:
                pending.append(index)
        if not is_in_header:
            yield header, self._text(pending), False

    def _text(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode([index for index in ids if index not in self._hidden]))


def thinking_of(tokenizer: Any, markers: tuple[str, str] | None, controls: dict[str, int]) -> Markers | Channels:
    """Tell the way from the tokenizer's tokens or its chat template, unless markers are given."""
    names = {token.content for token in tokenizer.added_tokens_decoder.values()}
    if not markers and names >= Channels.TOKENS:
        return Channels(tokenizer, controls.values())
    in_tokens = [pair for pair in KNOWN_MARKERS if pair[1] in names]
    in_template = [pair for pair in KNOWN_MARKERS if pair[1] in str(tokenizer.chat_template)]
    return Markers(tokenizer, markers or [*in_tokens, *in_template, KNOWN_MARKERS[0]][0], controls)


def _encode_markers(text: str, own: dict[str, str], tokenizer: Any, encode_text: EncodeText) -> list[int]:
    """Encode text in which only the markers become control tokens."""
    ids: list[int] = []
    for piece in re.split(f"({'|'.join(own)})", text):
        ids += tokenizer.encode(own[piece], add_special_tokens=False) if piece in own else encode_text(piece)
    return ids
