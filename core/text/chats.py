"""Each model's chat template and tokenizer, by who speaks."""

from typing import Any

from verl_arena.models.settings import load_tokenizer
from verl_arena.settings.run import Settings
from verl_arena.text.chat import Chat
from verl_arena.types.match import BASE


class Chats:
    def __init__(self, settings: Settings, tokenizer: Any = None) -> None:
        """A given tokenizer stands in for every model's."""
        self._settings = settings
        self._tokenizer = tokenizer
        self._by_base: dict[str, Chat] = {}
        self.main = self.of(next(iter(settings.policies), BASE))
        """That of the first policy, to count and cut text with where no model is meant."""

    def of(self, speaker: str) -> Chat:
        """A policy's, a snapshot's or a base's."""
        base = self._settings.base_of(speaker)
        if base not in self._by_base:
            key, model = self._settings.bases[base]
            tokenizer = load_tokenizer(model, key) if self._tokenizer is None else self._tokenizer
            markers = self._settings.arena.reasoning_markers if base == BASE else None
            self._by_base[base] = Chat(tokenizer, model.chat_template_kwargs, markers)
        return self._by_base[base]
