"""Running blocking code on other threads."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


async def call_user(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that may be async, or may block."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    result = await in_thread(lambda: function(*args, **kwargs))
    return await result if inspect.isawaitable(result) else result


def in_passing_thread(function: Callable[[], T]) -> T:
    """Call on a thread that then ends, and takes with it the OpenMP workers that torch gave it.

    With more workers than cores in a process, even idle ones, OpenMP sleeps between operations, and small ones crawl.
    """
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


async def in_thread(function: Callable[[], T]) -> T:
    """Run a blocking function in a thread and await its result, like `asyncio.to_thread`.

    It uses a daemon thread, so a call that hangs cannot keep the process from exiting.
    """
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return await asyncio.wrap_future(future)
