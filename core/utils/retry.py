"""The one policy for asking a server again."""

import tenacity

ATTEMPTS = 3
PAUSE_SECONDS = 1.0
"""Before the second attempt. Each later pause is four times as long."""


class PassingFault(Exception):
    """Another attempt may succeed. The text says what went wrong."""


def _pause(state: tenacity.RetryCallState) -> float:
    return PAUSE_SECONDS * 4 ** (state.attempt_number - 1)


retried = tenacity.retry(
    retry=tenacity.retry_if_exception_type(PassingFault),
    stop=tenacity.stop_after_attempt(ATTEMPTS),
    wait=_pause,
    reraise=True,
)
"""Decorates a function, sync or async, that makes one attempt. The last attempt's fault is raised."""
