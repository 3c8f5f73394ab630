"""The program's process under a script: it loads the program, and does what the tests ask. This runs in the sandbox.

The program can change all of this code, so no verdict rests on it.
"""

import builtins
import importlib
import io
import operator
import os
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any, BinaryIO, NoReturn

from verl_arena.reward_fns.programs.bridge import Bridge, bound_member, resolve
from verl_arena.reward_fns.programs.handles import Mirror, is_handle

MODULE = "solution"


class _Printed(io.BytesIO):
    """Holds what was printed until the next message takes it to the tests."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self.descriptor = descriptor

    def fileno(self) -> int:
        return self.descriptor

    def close(self) -> None:
        """Stay open, since a program may wrap the stream and drop the wrapper."""

    def take(self) -> str:
        text = self.getvalue().decode(errors="replace")
        self.seek(0)
        self.truncate()
        return text


class ProgramSide(Bridge):
    def __init__(self, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        self._module = sys.modules[MODULE] = types.ModuleType(MODULE)
        super().__init__(incoming, outgoing, -1, vars(self._module))
        self._printed = (_Printed(1), _Printed(2))
        sys.stdout, sys.stderr = (io.TextIOWrapper(held, "utf-8", write_through=True) for held in self._printed)
        self._unpatched: dict[str, Any] = {}
        self._source = ""
        self._events: list[tuple[Any, ...]] = []
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, category, *_: self._events.append(("warning", str(message), category))

    def serve(self) -> NoReturn:
        self.turn.acquire()
        while True:
            _, request = self.receive()
            # While a request is carried out, any of the program's threads may call back.
            self.turn.release()
            reply = self.carry_out(*request)
            self.turn.acquire()
            del request
            self.send(*reply)
            del reply

    def ask(self, operation: str, *arguments: Any, becomes: Any = None) -> Any:
        """A library's class is not lent by the tests, so the program uses its own."""
        owner, *rest = arguments
        if isinstance(owner, Mirror) and owner.__module__ != "__main__":
            return getattr(self, f"on_{operation}")(resolve(f"{owner.__module__}.{owner.__name__}"), *rest)
        return super().ask(operation, *arguments, becomes=becomes)

    def news(self) -> tuple[Any, ...]:
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.closed:
            sys.stdout.flush()
        events, self._events = tuple(self._events), []
        return *(held.take() for held in self._printed), events

    def take_news(self, news: tuple[Any, ...]) -> None:
        """Repeat the patches that the tests have made to libraries, or undo them."""
        for target, *replacement in news:
            path, _, name = target.rpartition(".")
            owner = resolve(path)
            original = self._unpatched.setdefault(target, getattr(owner, name))
            setattr(owner, name, replacement[0] if replacement else original)

    def give_up(self) -> NoReturn:
        os._exit(1)

    def on_load(self, before: str, source: str) -> types.ModuleType:
        self._source = source
        exec(before, self.namespace)
        exec(compile(source, "solution.py", "exec"), self.namespace)
        return self._module

    def on_last_function(self) -> Any:
        """Return the last function that the program defines, other than its own tests and `main`."""
        ast = importlib.import_module("ast")
        names = [node.name for node in ast.parse(self._source).body if isinstance(node, ast.FunctionDef)]
        likely = [name for name in names if name not in ("main", "check", "test") and not name.startswith("test_")]
        return self.namespace[(likely or names)[-1]] if names else None

    def on_seed(self, target: str, arguments: tuple[Any, ...], keywords: Any) -> None:
        resolve(target)(*arguments, **dict(keywords))

    def on_report_logs(self) -> None:
        logging = importlib.import_module("logging")
        handler = logging.Handler()
        handler.emit = lambda record: self._events.append(("log", record.getMessage(), record.name, record.levelno))
        logging.root.addHandler(handler)
        logging.root.setLevel(logging.NOTSET)

    def on_methods(self, cls: type) -> tuple[str, ...]:
        members = {name: member for base in reversed(cls.__mro__[:-1]) for name, member in vars(base).items()}
        kinds = (types.FunctionType, classmethod, staticmethod)
        names = [name for name, member in members.items() if isinstance(member, kinds)]
        return ("__init__", *(name for name in names if not name.startswith("__")))

    def on_bind(self, owner: Any, name: str, instance: Any, cls: type) -> Any:
        return bound_member(owner, name, instance, cls)

    def on_subclass(self, name: str, bases: tuple[type, ...], members: tuple[Any, ...], number: int) -> None:
        body = {key: getattr(builtins, wrap)(value) if wrap else value for key, wrap, value in members}
        self.table.add(types.new_class(name, bases, exec_body=lambda namespace: namespace.update(body)), number)

    def on_relates(self, name: str, one: Any, other: Any) -> bool:
        """Whether a comparison holds between two objects, and does so because of what they hold."""
        compare = getattr(operator, name)
        if not compare(one, other):
            return False
        if any(_holds(operator.eq, value, object()) for value in _reachable([one, other])):
            return False
        if not _fields(other):
            return type(one) is type(other) or not _holds(compare, one, object())
        try:
            unlike = object.__new__(type(other))
        except TypeError:
            return True  # A library's class that is written in C.
        for field in _fields(other):
            object.__setattr__(unlike, field, object())
        return not _holds(compare, one, unlike)


def _holds(compare: Any, one: Any, other: Any) -> bool:
    try:
        return bool(compare(one, other))
    except Exception:
        return False


def _fields(value: Any) -> dict[str, Any]:
    if is_handle(value):
        return {}
    members = (item for base in type(value).__mro__ if "__slots__" in vars(base) for item in vars(base).items())
    slots = [name for name, member in members if isinstance(member, types.MemberDescriptorType)]
    return {name: getattr(value, name) for name in slots if hasattr(value, name)} | getattr(value, "__dict__", {})


def _reachable(waiting: list[Any]) -> Iterator[Any]:
    seen = {}
    while waiting:
        value = waiting.pop()
        if id(value) in seen or is_handle(value):
            continue
        seen[id(value)] = value
        yield value
        if isinstance(value, list | tuple | set | frozenset | dict):
            waiting += value.values() if isinstance(value, dict) else value
        elif type(value).__module__ == MODULE:
            waiting += _fields(value).values()
