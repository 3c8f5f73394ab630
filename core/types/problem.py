"""A problem: what a workflow is asked, and what its answer is graded against."""

from dataclasses import dataclass, field
from typing import Any

Message = dict[str, str]


@dataclass(frozen=True)
class Problem:
    """One question, such as `Problem("What is 3 + 4?", answer="7")`."""

    text: str
    """The question. In chat data, the last user message."""
    answer: Any = None
    """The gold, passed to the reward function as `ground_truth`."""
    id: str = ""
    """Unique in its data set and the same in every run; seeds and groups are derived from it."""
    source: str = ""
    """verl's `data_source`, which picks the reward function."""
    extra: dict[str, Any] = field(default_factory=dict)
    """Passed to the reward function as `extra_info`."""
    context: tuple[Message, ...] = ()
    """The chat messages that came before `text` in the data, such as a system prompt."""
    place: str = field(default="", compare=False, repr=False)
    """Its file and row, for messages. A run folder does not keep it."""
