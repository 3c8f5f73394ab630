"""The exceptions that the project raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class ArenaError(Exception):
    """A fault the user can mend. The message names the cause and the fix, and is shown without our traceback."""


class Stopped(ArenaError):
    """The run was asked to stop."""


class WorkerDied(ArenaError):
    """One of the run's processes has crashed or been killed."""


class EpisodeError(ArenaError):
    """One episode cannot go on. It is left out, whereas any other ArenaError stops the run."""

    def __init__(self, message: str, kind: str = "") -> None:
        """`kind` is the same for all failures with one cause, so it names no problem."""
        super().__init__(message)
        self.kind = kind


class PromptRefused(EpisodeError):
    """An endpoint will not answer this one prompt, such as one that is too long. It may well answer the next."""


@contextmanager
def explained(what: str, kinds: type[Exception] | tuple[type[Exception], ...] = Exception) -> Iterator[None]:
    """Turn a library's exception into an ArenaError that begins with `what`.

    By default that is any exception, since a damaged file or a failed download surfaces as all kinds.
    """
    try:
        yield
    except ArenaError:
        raise
    except kinds as error:
        raise ArenaError(f"{what}: {error}") from error
