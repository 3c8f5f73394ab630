"""A problem: what a workflow is asked, and what its answer is graded against."""

from dataclasses import dataclass, field
from typing import Any

from verl_arena.types.message import Message
from verl_arena.utils.seeds import derive_seed


class _ContentId(str):
    """An id that was derived from a problem's content. A copy with other content, from `replace`, gets its own."""


@dataclass(frozen=True)
class Problem:
    """One problem to train or validate on, such as `Problem("What is 3 + 4?", answer="7")`."""

    text: str
    """The text of the problem. In chat data, it is the last user message."""
    answer: Any = None
    """The ground truth, which is passed to the reward function as `ground_truth`."""
    id: str = ""
    """An id that is unique in the dataset and the same in every run. Seeds and advantage groups are derived from it.

    Defaults to a hash of the problem's content.
    """
    source: str = ""
    """verl's `data_source`, which selects the reward function."""
    extra: dict[str, Any] = field(default_factory=dict)
    """Extra values, which are passed to the reward function as `extra_info`."""
    context: tuple[Message, ...] = ()
    """The chat messages that came before `text` in the data, such as a system prompt."""
    place: str = field(default="", compare=False, repr=False)
    """The file and row that the problem was read from, for error messages. It is not saved in the run folder."""
    file: str = field(default="", compare=False, repr=False)
    """Where the data has several files: a short name of this problem's file, under which its scores are reported."""

    def __post_init__(self) -> None:
        if not self.id or isinstance(self.id, _ContentId):
            content = repr((self.text, self.answer, self.source, self.extra, self.context))
            object.__setattr__(self, "id", _ContentId(f"{derive_seed(content):016x}"))
