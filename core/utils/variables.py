"""Reading and setting this process's environment variables."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from verl_arena.errors import ArenaError


def read_variable(name: str | None, key: str) -> str | None:
    """Return the value of the variable that a setting names, if it names one. An empty variable is refused."""
    if name and not os.environ.get(name):
        raise ArenaError(f"{key}: the environment variable {name} is not set.")
    return name and os.environ[name]


@contextmanager
def with_variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Set these for a block. Other variables that the block sets stay set."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
