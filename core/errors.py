"""The exceptions that the project raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class ArenaError(Exception):
    """An error that the user can fix. Its message names the cause and the fix, and is shown without our traceback."""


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


class _Several(ArenaError):
    reasons: list[str]


class Refusals:
    """Gathers what is wrong with a config, so that the user hears of all of it at once. Leaving the block raises it."""

    def __init__(self) -> None:
        self._reasons: list[str] = []

    def add(self, reason: str) -> None:
        if reason not in self._reasons:
            self._reasons.append(reason)

    @contextmanager
    def noted(self) -> Iterator[None]:
        """Go on after a block that is refused."""
        try:
            yield
        except Exception as error:
            self._note(error)

    def __enter__(self) -> "Refusals":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._reasons or not isinstance(error, Exception | None):
            return
        if error:
            self._note(error)
        listed = "".join("\n  - " + reason.replace("\n", "\n    ") for reason in self._reasons)
        several = _Several(f"there are several errors:{listed}" if len(self._reasons) > 1 else self._reasons[0])
        several.reasons = self._reasons
        raise several from None

    def _note(self, error: Exception) -> None:
        """Once something is refused, a later check may trip over it in any way. That is of no use to the user."""
        if isinstance(error, ArenaError):
            for reason in error.reasons if isinstance(error, _Several) else [str(error)]:
                self.add(reason)
        elif not self._reasons:
            raise error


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
