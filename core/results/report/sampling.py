"""Which of a long run's logs are read, so that a report takes a bounded time."""

from collections.abc import Sequence
from statistics import median_high
from typing import TypeVar

from verl_arena.storage.run_folder import Log
from verl_arena.utils.json_lines import text_size

T = TypeVar("T")


def logs_within(logs: Sequence[Log], most: int, text_bytes: int) -> list[Log]:
    """Pick at most so many logs at even spaces, with about so much text in all. The first and the last are picked.

    The space is a power of two, so that a run that has grown mostly keeps the logs that it had.
    """
    if not logs:
        return []
    typical = max(1, median_high(text_size(log.path) for log in spread(logs, 5)))
    count = min(most, max(2, text_bytes // typical))
    space = 1
    while len(logs[:-1:space]) >= count:
        space *= 2
    return [*logs[:-1:space], logs[-1]]


def spread(items: Sequence[T], most: int) -> list[T]:
    """Pick items at even spaces, with the first and the last."""
    count = min(len(items), most)
    return [items[place * (len(items) - 1) // max(1, count - 1)] for place in range(count)]
