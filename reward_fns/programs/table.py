"""The objects that the tests and the program both know, and the messages that carry them. This runs in the sandbox.

A message is JSON, and nothing in it names code to run. An object with an identity gets a number when it first
crosses. Each side has its own copy of a mutable plain value, and every message brings the other's copy up to date.
"""

import json
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

from verl_arena.reward_fns.programs.handles import Mirror, describe, shared_class
from verl_arena.reward_fns.programs.plain import ATOMS, EXTENSIBLE, KINDS, kind_of, plain_class

# These lead to a process's variables and source, so None crosses in their place.
_WITHHELD = (types.FrameType, types.CodeType, types.TracebackType, types.CellType)
# The table's own reference, and the argument of `getrefcount`.
_UNUSED = 2


class Table:
    def __init__(self, step: int, mirror: Callable[[tuple[Any, ...]], Mirror], wait: Callable[[Any], Any]) -> None:
        """One side numbers its objects with a `step` of 1, and the other with -1. `wait` stands in for a coroutine."""
        self._step, self._last = step, 0
        self._mirror, self._wait = mirror, wait
        self._objects: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}
        self._last_seen: dict[int, list[Any]] = {}
        self._new: list[Any] = []
        self._unsent: list[int] = []
        self._dropped: list[int] = []
        self._reading = 0

    def write(self, value: Any) -> bytes:
        # Hashing a handle while a set is filled sends a message, at a time when the copies are incomplete.
        is_settled = not self._reading
        self._new = []
        self._unsent = [number for number in list(self._last_seen) if is_settled and self._has_changed(number)]
        encoded = self._encode(value)
        contents = []
        while self._unsent:
            number = self._unsent.pop()
            self._last_seen[number] = self._parts(number)
            contents.append([number, self._encode_all(self._last_seen[number])])
        dropped = self._drop_unused() if is_settled else []
        return json.dumps([self._new, contents, encoded, dropped]).encode()

    def read(self, message: bytes) -> Any:
        new, contents, encoded, dropped = json.loads(message)
        self._reading += 1
        for number, form, *details in new:
            if number * self._step >= 0 or number in self._objects:
                raise ValueError("A side may number only its own objects.")
            self._adopt(number, form, details)
        for number, parts in contents:
            self._fill(number, self._decode_all(parts))
        value = self._decode(encoded)
        self._reading -= 1
        self._dropped += dropped
        while self._dropped and not self._reading:
            self._drop(self._dropped.pop())
        return value

    def add(self, value: Any, number: int | None = None) -> int:
        """Enter an object under a new number, or under the one that the other side chose."""
        if number is None:
            number = self._last = self._last + self._step
        self._objects[number] = value
        self._numbers[id(value)] = number
        return number

    def _encode_all(self, values: Any) -> list[Any]:
        return [value if type(value) in ATOMS else self._encode(value) for value in values]

    def _decode_all(self, nodes: list[Any]) -> list[Any]:
        return [self._decode(node) if type(node) is list else node for node in nodes]

    def _encode(self, value: Any) -> Any:
        """An atom is itself, an immutable plain value is `[kind, *parts]`, and anything else is `[number]`."""
        cls = type(value)
        if cls in ATOMS:
            return value
        if id(value) in self._numbers:
            return [self._numbers[id(value)]]
        if cls is list:  # By far the most common case, so it has a short form.
            self._unsent.append(self.add(value))
            self._new.append([self._last, "list"])
            return [self._last]
        if cls in _WITHHELD:
            return None
        kind = kind_of(cls)
        is_copy = kind is not None and _is_copy(cls)
        if kind and is_copy and not KINDS[kind].fill:
            return self._frozen(kind, value)
        entry = ["copy", kind, self._encode(KINDS[kind].shape(value))] if kind and is_copy else self._entry(value, kind)
        number = self.add(value)
        self._new.append([number, *entry])
        if kind and KINDS[kind].fill:
            self._unsent.append(number)
        return [number]

    def _frozen(self, kind: str, value: Any) -> list[Any]:
        return [kind, *self._encode_all(KINDS[kind].parts(plain_class(kind), value))]

    def _entry(self, value: Any, kind: str | None) -> list[Any]:
        cls = type(value)
        if issubclass(cls, type):
            return ["class", self._encode(describe(value))]
        if cls is types.CoroutineType:
            return ["coroutine", self._encode(lambda: value)]
        if issubclass(cls, BaseException):
            fields = tuple(item for item in vars(value).items() if type(item[1]) in ATOMS)
            cause = None if value.__cause__ is value else value.__cause__
            # An exception group needs its members as it is made, and a list would be filled only later.
            is_group = any(base.__name__ == "BaseExceptionGroup" for base in cls.__mro__)
            arguments = (value.message, value.exceptions) if is_group else value.args
            return ["error", *self._encode_all([cls, arguments, fields, cause])]
        return ["handle", self._encode(cls), self._frozen(kind, value) if kind and not KINDS[kind].fill else None]

    def _decode(self, node: Any) -> Any:
        if type(node) is not list:
            return node
        if type(node[0]) is int:
            return self._objects[node[0]]
        return KINDS[node[0]].build(plain_class(node[0]), *self._decode_all(node[1:]))

    def _adopt(self, number: int, form: str, details: list[Any]) -> None:
        if form == "list":
            self._last_seen[self.add([], number)] = []
            return
        first, *rest = self._decode_all(details)
        if form == "copy":
            value = KINDS[first].build(plain_class(first), *rest[0])
        elif form == "class":
            value = shared_class(first[1], first[0]) or self._mirror(first)
        elif form == "coroutine":
            value = self._wait(first)
        elif form == "error":
            value = _error(first, *rest[:2])
            value.__cause__ = rest[2]
        else:
            value = _handle(first, *rest)
        self.add(value, number)
        kind = kind_of(type(value))
        if kind and KINDS[kind].fill:
            self._last_seen[number] = []

    def _parts(self, number: int) -> list[Any]:
        value = self._objects[number]
        if type(value) is list:
            return value[:]
        kind = str(kind_of(type(value)))
        return KINDS[kind].parts(plain_class(kind), value)

    def _fill(self, number: int, parts: list[Any]) -> None:
        if number not in self._last_seen:
            raise ValueError("Only a mutable plain value can be filled.")
        value = self._objects[number]
        kind = str(kind_of(type(value)))
        fill: Any = KINDS[kind].fill
        fill(plain_class(kind), value, parts)
        self._last_seen[number] = self._parts(number)

    def _has_changed(self, number: int) -> bool:
        before, now = self._last_seen[number], self._objects[number]
        if type(now) is not list:
            now = self._parts(number)
        if len(before) == len(now) == 1 and type(before[0]) is type(now[0]) is bytes:
            return before != now
        return len(before) != len(now) or any(map(operator.is_not, before, now))

    def _drop_unused(self) -> list[int]:
        """Forget the copies that this side no longer uses, or each message would cost more than the last."""
        dropped = []
        for number in list(self._last_seen):
            if sys.getrefcount(self._objects[number]) <= _UNUSED and _is_copy(type(self._objects[number])):
                self._drop(number)
                dropped.append(number)
        return dropped

    def _drop(self, number: int) -> None:
        del self._last_seen[number]
        del self._numbers[id(self._objects.pop(number))]


def _is_copy(cls: type) -> bool:
    """Whether a copy is all that crosses of a value of this class, which must be or extend a plain one."""
    kind = str(kind_of(cls))
    return cls is plain_class(kind) or kind not in EXTENSIBLE


def _real_base(cls: type) -> Any:
    return next(base for base in cls.__mro__ if not isinstance(base, Mirror))


def _handle(cls: type, content: Any) -> Any:
    if cls is not object and not isinstance(cls, Mirror):
        raise ValueError("A handle's class must be a mirror.")
    return _real_base(cls).__new__(cls, *([] if content is None else [content]))


def _error(cls: Any, arguments: tuple[Any, ...], fields: tuple[tuple[str, Any], ...]) -> BaseException:
    if not issubclass(cls, BaseException):
        raise ValueError("An error's class must be an exception.")
    if cls.__module__ == "builtins" and not isinstance(cls, Mirror):
        return cls(*arguments)
    error = _real_base(cls).__new__(cls, *arguments)
    BaseException.__setattr__(error, "args", arguments)
    if not isinstance(cls, Mirror):
        vars(error).update((name, value) for name, value in fields if not hasattr(cls, name) and name[0] != "_")
    return error
