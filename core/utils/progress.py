"""Saying what takes so long: on one line of a terminal that is kept up to date, or in a log as a line now and then."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TextIO, TypeVar

from tqdm import tqdm

T = TypeVar("T")
LINE_SECONDS = 20.0
"""The longest silence where there is no terminal."""
_REFRESH_SECONDS = 0.25


@dataclass(eq=False)
class Task:
    label: str
    total: int | None = None
    unit: str = ""
    done: int = 0
    began: float = field(default_factory=time.monotonic)

    def meter(self) -> str:
        elapsed = time.monotonic() - self.began
        layout = "{elapsed}"
        if self.unit:
            layout = "{n_fmt}/{total_fmt} {unit}, {elapsed}" if self.total else "{n_fmt} {unit}, {elapsed}"
        if self.total and self.done:
            layout += ", {remaining} to go"
        return str(tqdm.format_meter(self.done, self.total, elapsed, unit=self.unit, bar_format=layout))


class Display:
    """Shows what `describe` returns, until it is closed."""

    said_at = time.monotonic()
    """Of all displays, so that many short tasks are not silent for long either."""

    def __init__(self, describe: Callable[[], str], terminal: TextIO, log: TextIO) -> None:
        self._describe, self._log = describe, log
        self._line = tqdm(bar_format="{desc}", file=terminal, disable=None, leave=False, dynamic_ncols=True)
        self._lock = threading.RLock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._refresh, daemon=True)
        self._thread.start()

    def say(self, text: str) -> None:
        with self._lock:
            self._line.clear()
            print(text, file=self._log, flush=True)
            Display.said_at = time.monotonic()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._line.close()

    def _refresh(self) -> None:
        while not self._closing.wait(_REFRESH_SECONDS):
            with self._lock:
                text = self._describe()
                if not self._line.disable:
                    self._line.set_description_str(text)
                elif text and time.monotonic() - Display.said_at >= LINE_SECONDS:
                    self.say(f"... {text}")


_tasks: list[Task] = []
_is_shown_elsewhere = False


def show_elsewhere() -> None:
    """From now on, something in this process passes `current()` on."""
    global _is_shown_elsewhere
    _is_shown_elsewhere = True


def current() -> str:
    """The labels of all that is being done, and how far the innermost has come."""
    tasks = list(_tasks)
    return f"{', '.join(task.label for task in tasks if task.label)} ({tasks[-1].meter()})" if tasks else ""


@contextmanager
def doing(label: str, total: int | None = None, unit: str = "", stream: TextIO | None = None) -> Iterator[Task]:
    """With a `unit`, count in the task's `done`. The block should print nothing but notices."""
    task = Task(label, total, unit)
    display = None if _tasks or _is_shown_elsewhere else Display(current, stream or sys.stderr, stream or sys.stderr)
    _tasks.append(task)
    try:
        yield task
    finally:
        _tasks.remove(task)
        if display:
            display.close()


def counting(items: Iterable[T], task: Task) -> Iterator[T]:
    for item in items:
        yield item
        task.done += 1
