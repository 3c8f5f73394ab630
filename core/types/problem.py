"""A problem: what a workflow is asked, and what its answer is graded against."""

from dataclasses import dataclass, field
from typing import Any

from verl_arena.types.message import Message
from verl_arena.utils.seeds import derive_seed


class _ContentId(str):
    """An id that was derived from a problem's content. A copy with other content, from `replace`, gets its own."""


@dataclass(frozen=True)
class Problem:
    """One question, such as `Problem("What is 3 + 4?", answer="7")`."""

    text: str
    """The question. In chat data, the last user message."""
    answer: Any = None
    """The gold, passed to the reward function as `ground_truth`."""
    id: str = ""
    """Unique in its data set and the same in every run; seeds and groups are derived from it. By default, a hash."""
    source: str = ""
    """verl's `data_source`, which picks the reward function."""
    extra: dict[str, Any] = field(default_factory=dict)
    """Passed to the reward function as `extra_info`."""
    context: tuple[Message, ...] = ()
    """The chat messages that came before `text` in the data, such as a system prompt."""
    place: str = field(default="", compare=False, repr=False)
    """Its file and row, for messages. A run folder does not keep it."""

    def __post_init__(self) -> None:
        if not self.id or isinstance(self.id, _ContentId):
            content = repr((self.text, self.answer, self.source, self.extra, self.context))
            object.__setattr__(self, "id", _ContentId(f"{derive_seed(content):016x}"))
