"""The one policy for a server that is down: wait for it, with ever longer pauses, for a stated time."""

import email.utils
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import tenacity

from verl_arena.errors import ArenaError
from verl_arena.utils.notices import notice
from verl_arena.utils.secrets import masked
from verl_arena.utils.time_limits import restart_clocks

WAIT_MINUTES = 10.0
AT_THE_START = 0.1
"""In minutes. A server that has never answered is more likely misnamed than down."""
PAUSE_SECONDS = 1.0
"""Before the second attempt. Each later pause is twice as long."""
LONGEST_PAUSE = 30.0
_PASSING_STATUSES = (408, 425, 429)
_NOTICE_SECONDS = 60.0


class PassingFault(Exception):
    """Another attempt may succeed. The text says what went wrong."""

    def __init__(self, text: str, retry_after: float = 0.0) -> None:
        super().__init__(text)
        self.retry_after = retry_after


class ServiceDown(ArenaError):
    pass


_wait_minutes = ContextVar[float]("wait_minutes")
_last_notice: dict[str, float] = {}


@contextmanager
def waiting(minutes: float) -> Iterator[None]:
    """Set how long a server is waited for, in the requests that the block makes and the tasks that it starts."""
    token = _wait_minutes.set(minutes)
    try:
        yield
    finally:
        _wait_minutes.reset(token)


def raise_if_passing(response: Any) -> None:
    """For an HTTP response whose status asks for another attempt."""
    if response.status_code in _PASSING_STATUSES or response.status_code >= 500:
        raise PassingFault(describe(response), _seconds_in(response.headers.get("retry-after", "")))


def describe(response: Any) -> str:
    return f"status {response.status_code}, {masked(response.text)[:300]!r}"


def retried(service: str) -> Any:
    """A decorator for a function, sync or async, that makes one attempt. The wait begins with its first fault."""
    minutes = _wait_minutes.get(WAIT_MINUTES)
    deadlines: list[float] = []

    def seconds_left() -> float:
        if not deadlines:
            deadlines.append(time.monotonic() + 60 * minutes)
        return deadlines[0] - time.monotonic()

    def pause(state: Any) -> float:
        backoff = min(LONGEST_PAUSE, PAUSE_SECONDS * 2 ** min(state.attempt_number - 1, 20))
        # Requests that failed together should not all come back together.
        wanted = max(backoff, state.outcome.exception().retry_after) * random.uniform(1, 1.2)
        return max(0.0, min(wanted, seconds_left()))

    def before_pause(state: Any) -> None:
        now = time.monotonic()
        restart_clocks(after=state.upcoming_sleep)
        is_news = now > _last_notice.get(service, -_NOTICE_SECONDS) + _NOTICE_SECONDS
        if is_news and minutes > AT_THE_START and (state.attempt_number > 1 or state.upcoming_sleep > 5):
            _last_notice[service] = now
            notice(f"waiting for {service}, for up to {seconds_left():.0f} s more: {state.outcome.exception()}")

    def give_up(state: Any) -> None:
        waited = f"{state.attempt_number} attempts in {state.seconds_since_start:.0f} s"
        key = " (arena.service_wait_minutes)" if minutes != AT_THE_START else ""
        raise ServiceDown(masked(f"Gave up on {service} after {waited}{key}: {state.outcome.exception()}"))

    return tenacity.retry(
        retry=tenacity.retry_if_exception_type(PassingFault),
        stop=lambda state: seconds_left() <= 0,
        wait=pause,
        before_sleep=before_pause,
        retry_error_callback=give_up,
    )


def _seconds_in(retry_after: str) -> float:
    """The header holds seconds, or a date."""
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0.0
