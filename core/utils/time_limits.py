"""Time limits that leave out the time spent in a queue, or waiting for a service that is down."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from verl_arena.utils.loading import is_users

T = TypeVar("T")
_SHORTEST_WAIT = 0.05
_LOOKS = 10
"""How often a clock is read within its limit. A spell in which the event loop is blocked costs it one such part."""


class OutOfTime(Exception):
    """The work that `limited` was given has passed its limit. A TimeoutError may be the work's own."""

    def __init__(self, seconds: float, stack: str) -> None:
        """`stack` shows where the user's code was waiting, as a traceback does."""
        super().__init__(f"no answer within {seconds:g} s")
        self.seconds = seconds
        self.stack = stack


class _Clock:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.deadline = time.monotonic() + seconds
        self._pauses = 0
        self._paused_at = 0.0

    def left(self) -> float:
        return self.deadline - (self._paused_at if self._pauses else time.monotonic())

    def pause(self) -> None:
        if not self._pauses:
            self._paused_at = time.monotonic()
        self._pauses += 1

    def resume(self) -> None:
        self.deadline = time.monotonic() + self.left()
        self._paused_at = time.monotonic()
        self._pauses -= 1


_clocks: ContextVar[tuple[_Clock, ...]] = ContextVar("clocks", default=())
"""The clocks of all limits that the running code is under, such as an episode's and a tool call's."""


async def limited(work: Awaitable[T], seconds: float | None) -> T:
    """Await the work, or cancel it and raise OutOfTime. Work that ignores the cancellation is not waited for."""
    if seconds is None:
        return await work
    clock = _Clock(seconds)

    async def run() -> T:
        _clocks.set((*_clocks.get(), clock))
        try:
            return await work
        except SystemExit as error:
            # In a task, this would end the event loop, and all other episodes with it.
            raise RuntimeError(repr(error)) from error

    task = asyncio.ensure_future(run())
    try:
        while not task.done():
            if clock.left() <= 0:
                raise OutOfTime(seconds, _stack_of(work))
            wait = max(min(clock.left(), seconds / _LOOKS), _SHORTEST_WAIT)
            due = time.monotonic() + wait
            await asyncio.wait([task], timeout=wait)
            # While other work blocks the event loop, this work cannot go on.
            clock.deadline += max(0.0, time.monotonic() - due)
    finally:
        task.cancel()
    if task.cancelled():
        raise RuntimeError("It awaited a task that was cancelled.")
    return task.result()


def _stack_of(coroutine: Any) -> str:
    frames = []
    while frame := getattr(coroutine, "cr_frame", None):
        if is_users(frame):
            frames.append((frame, frame.f_lineno))
        coroutine = coroutine.cr_await
    return "".join(traceback.StackSummary.extract(frames).format())


@contextmanager
def untimed() -> Iterator[None]:
    """Stop the clocks during a wait whose length depends on the load, such as that for a sampler."""
    clocks = _clocks.get()
    for clock in clocks:
        clock.pause()
    try:
        yield
    finally:
        for clock in clocks:
            clock.resume()


def restart_clocks(after: float) -> None:
    """Give each limit its whole time again, from so many seconds on. Any thread may call this."""
    for clock in _clocks.get():
        clock.deadline = max(clock.deadline, time.monotonic() + after + clock.seconds)
