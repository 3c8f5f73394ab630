"""Telling the user of something that is no error, from code that does not know where the console is."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from verl_arena.utils.secrets import masked

Listener = Callable[[str], None]
_listeners: list[Listener] = []


def notice(text: str) -> None:
    line = f"note: {masked(text)}"
    if _listeners:
        _listeners[-1](line)
    else:
        print(line, file=sys.stderr)


def listen(listener: Listener) -> None:
    """The process's notices go there from now on."""
    _listeners.append(listener)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """The same, for a block."""
    listen(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
