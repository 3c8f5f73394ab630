"""OmegaConf's errors, as ours."""

from collections.abc import Iterator
from contextlib import contextmanager

from omegaconf.errors import OmegaConfBaseException

from verl_arena.errors import ArenaError


@contextmanager
def config_errors() -> Iterator[None]:
    """Turn an error in reading the config into an ArenaError of one line, which starts with the key."""
    try:
        yield
    except OmegaConfBaseException as error:
        reason = str(error).partition("\n")[0]
        raise ArenaError(f"{error.full_key}: {reason}" if error.full_key else reason) from None
