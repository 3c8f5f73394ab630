"""One end of the conversation between the tests and the program. This runs in the sandbox.

Only one side runs at a time. While it waits for an answer, it answers the other side's requests, such as callbacks.
"""

import _thread
import contextlib
import gc
import importlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NoReturn

from verl_arena.reward_fns.programs.handles import SPECIAL, Mirror, forward, mirror_class
from verl_arena.reward_fns.programs.table import Table


def resolve(path: str) -> Any:
    """Return the module, or the attribute of one, that a dotted path names."""
    return sys.modules.get(path) or importlib.import_module("pkgutil").resolve_name(path)


def bound_member(searched: type, name: str, instance: Any, cls: type) -> Any:
    """Return a member of the class `searched` or of its bases, bound as Python binds a special method."""
    for base in searched.__mro__:
        if name in vars(base):
            member = vars(base)[name]
            return member.__get__(instance, cls) if hasattr(type(member), "__get__") else member
    raise AttributeError(name)


@contextlib.contextmanager
def _no_collections() -> Iterator[None]:
    """A collection would run finalizers in the middle of a message, and many would slow a long one."""
    was_enabled = gc.isenabled()
    gc.disable()
    yield
    if was_enabled:
        gc.enable()


class Bridge:
    """A request names an operation, which is carried out by the other side's method `on_<operation>`."""

    def __init__(self, incoming: BinaryIO, outgoing: BinaryIO, step: int, namespace: dict[str, Any]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self.namespace = namespace
        self.table = Table(step, self._mirror, self._wait)
        self.turn = _thread.RLock()
        self._loop: Any = None

    def ask(self, operation: str, *arguments: Any, becomes: Any = None) -> Any:
        """Return the other side's result, or raise its exception. What it makes is known here as `becomes`."""
        with self.turn:
            if becomes is not None:
                arguments = (*arguments, self.table.add(becomes))
            self.send("request", (operation, *arguments))
            while True:
                form, content = self.receive()
                if form == "result":
                    return content
                if form == "error":
                    raise content
                self.send(*self.carry_out(*content))

    def carry_out(self, operation: str, *arguments: Any) -> tuple[str, Any]:
        try:
            return "result", getattr(self, f"on_{operation}")(*arguments)
        except BaseException as error:
            # The table keeps the error, and its frames would keep their arguments in use.
            return "error", BaseException.with_traceback(error, None)

    def send(self, form: str, content: Any) -> None:
        try:
            with _no_collections():
                message = self.table.write((form, content, self.news()))
            self._outgoing.write(message + b"\n")
            self._outgoing.flush()
        except BaseException:
            self.give_up()

    def receive(self) -> tuple[str, Any]:
        try:
            message = self._incoming.readline()
            with _no_collections():
                form, content, news = self.table.read(message)
            self.take_news(news)
        except BaseException:
            self.give_up()
        return form, content

    def news(self) -> tuple[Any, ...]:
        """Return what the other side must hear of before it goes on."""
        raise NotImplementedError

    def take_news(self, news: tuple[Any, ...]) -> None:
        raise NotImplementedError

    def give_up(self) -> NoReturn:
        """End the process. An exception would not do, since a test may expect one."""
        raise NotImplementedError

    def methods_for(self, name: str, bases: tuple[type, ...], methods: list[str]) -> dict[str, Any]:
        """Return the methods of the mirror of a class that defines `methods`."""
        members = {method: forward(self.ask, method) for method in methods if method in SPECIAL}
        return members | ({"__ne__": lambda one, other: not one == other} if "__eq__" in members else {})  # noqa: SIM201

    def on_call(self, function: Any, arguments: tuple[Any, ...], keywords: tuple[tuple[str, Any], ...]) -> Any:
        return function(*arguments, **dict(keywords))

    def on_special(self, owner: Any, name: str, arguments: tuple[Any, ...], keywords: Any) -> Any:
        if name not in SPECIAL:
            raise AttributeError(name)
        return bound_member(type(owner), name, owner, type(owner))(*arguments, **dict(keywords))

    def on_getattr(self, owner: Any, name: str) -> Any:
        return getattr(owner, name)

    def on_setattr(self, owner: Any, name: str, value: Any) -> None:
        setattr(owner, name, value)

    def on_delattr(self, owner: Any, name: str) -> None:
        delattr(owner, name)

    def on_dataclass_fields(self, owner: Any) -> tuple[str, ...]:
        return tuple(owner.__dataclass_fields__)

    def on_dir(self, owner: Any) -> list[str]:
        return dir(owner)

    def on_copy(self, value: Any) -> Any:
        return importlib.import_module("copy").copy(value)

    def on_deepcopy(self, value: Any) -> Any:
        return importlib.import_module("copy").deepcopy(value)

    def _mirror(self, description: tuple[Any, ...]) -> Mirror:
        return mirror_class(self.ask, description, self.methods_for, self.namespace)

    async def _wait(self, source: Callable[[], types.CoroutineType]) -> Any:
        return self.ask("await", source)

    def on_await(self, source: Callable[[], types.CoroutineType]) -> Any:
        """Run a coroutine to its end, even while this side's own event loop waits for an answer."""
        asyncio = importlib.import_module("asyncio")
        waiting = asyncio._get_running_loop()
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
        loop = asyncio.new_event_loop() if self._loop.is_running() else self._loop
        task = waiting and asyncio.current_task()
        if task:
            asyncio._leave_task(waiting, task)
        asyncio._set_running_loop(None)
        try:
            return loop.run_until_complete(source())
        finally:
            asyncio._set_running_loop(waiting)
            if task:
                asyncio._enter_task(waiting, task)
