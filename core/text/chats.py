"""Each model's chat template and tokenizer."""

from typing import Any

from verl_arena.models.settings import load_tokenizer
from verl_arena.settings.run import Settings
from verl_arena.text.chat import Chat
from verl_arena.types.match import BASE


class Chats:
    """Loads each model's `Chat` when it is first asked for."""

    def __init__(self, settings: Settings, tokenizer: Any = None) -> None:
        """A given tokenizer stands in for every model's."""
        self.seat_table = settings.seat_table
        self._reasoning_markers = settings.arena.reasoning_markers
        self._tokenizer = tokenizer
        self._by_base: dict[str, Chat] = {}
        self.main = self.of(next(iter(settings.policies), BASE))
        """The first policy's, to count and cut text with where no model is meant."""

    def of(self, label: str) -> Chat:
        """Return the chat of a policy, a snapshot or a frozen model."""
        base = self.seat_table[label].base
        if base.name not in self._by_base:
            tokenizer = load_tokenizer(base.model, base.key) if self._tokenizer is None else self._tokenizer
            markers = self._reasoning_markers if base.name == BASE else None
            self._by_base[base.name] = Chat(tokenizer, base.model.chat_template_kwargs, markers)
        return self._by_base[base.name]
