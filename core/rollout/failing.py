"""Telling the errors that cost one episode from those that stop the run."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from verl_arena.errors import ArenaError, EpisodeError
from verl_arena.rollout.record import TooManyTurns
from verl_arena.text.prompts import PromptTooLong
from verl_arena.types.episode import Episode, Failure
from verl_arena.utils.loading import is_users, user_traceback
from verl_arena.utils.secrets import masked
from verl_arena.utils.time_limits import OutOfTime

_OF_ONE_EPISODE = (EpisodeError, PromptTooLong, TooManyTurns)


def failure_of(error: Exception) -> Failure:
    """Describe the error that is being handled. One that no episode could escape, as in the config, is raised again."""
    kind = type(error).__name__
    if isinstance(error, _OF_ONE_EPISODE):
        return Failure(getattr(error, "kind", "") or kind, masked(str(error)))
    if isinstance(error, ArenaError):
        raise error
    if isinstance(error, OutOfTime):
        message = f"{error.stack}It did not end within arena.episode_timeout={error.seconds:g} s."
        return Failure("arena.episode_timeout", masked(message))
    frames = list(traceback.walk_tb(error.__traceback__))
    # The first line of the user's code that the error left, and not a library's, which many causes share.
    frame, line = next((entry for entry in frames if is_users(entry[0])), frames[-1])
    return Failure(f"{kind} at {Path(frame.f_code.co_filename).name}:{line}", masked(user_traceback()))


class _Named(EpisodeError):
    """Its message says which work failed, so the work around that adds nothing."""


@contextmanager
def failing_as(name: str, where: str = "") -> Iterator[None]:
    """Raise what fails in the block as the EpisodeError of the named work. `where` is added to its kind."""
    try:
        yield
    except Exception as error:
        if isinstance(error, _Named) or (isinstance(error, ArenaError) and not isinstance(error, EpisodeError)):
            raise
        failure = failure_of(error)
        raise _Named(f"{name} failed.\n{failure.message}", failure.kind + where) from None


def raise_if_failed(episodes: Iterable[Episode]) -> None:
    """Raise the first failure, for a caller that has no use for the other episodes."""
    for episode in episodes:
        if failure := episode.failure:
            raise EpisodeError(f"An episode of problem {episode.problem.id} failed.\n{failure.message}", failure.kind)
