"""How the tests compare the program's objects. This runs in the sandbox, in the tests' process.

An object is never asked whether it matches a value of the tests. It is converted to a plain value without being shown
that value, and the tests compare the two. Its own operators count only between two of the program's objects, or if
the tests name its class and so mean to test them.
"""

import numbers
import operator
import os
from collections.abc import Callable, Collection
from typing import Any

from verl_arena.reward_fns.programs.handles import (
    ARITHMETIC,
    CONTAINER,
    CONVERSIONS,
    OPERATORS,
    ORDERING,
    UNARY,
    Ask,
    forward,
    is_dunder,
    is_handle,
)
from verl_arena.reward_fns.programs.plain import KINDS, kind_of, plain_class

# Tests measure the distance from an expected value with these.
_DIFFERENCES = ("sub", "xor")
_MEASURES = CONVERSIONS + UNARY + ("__len__",)
_BY_VALUE = ARITHMETIC + ORDERING + CONVERSIONS + UNARY + CONTAINER


class Judge:
    def __init__(self, ask: Ask, words: Collection[str]) -> None:
        """`words` are the names that the tests use."""
        self._ask, self._words = ask, words
        self._numbers: dict[tuple[int, str], Any] = {}
        self._differences: dict[int, Any] = {}

    def forget_numbers(self) -> None:
        """A call may change an object. Until then it keeps its number, so it cannot be both above and below a range."""
        self._numbers.clear()

    def methods_for(self, name: str, bases: tuple[type, ...], methods: list[str]) -> dict[str, Any]:
        """Return the methods of the mirror of a class of the program that defines `methods`."""
        is_tested = name in self._words or any(getattr(base, "__tested__", False) for base in bases)
        kind = next(filter(None, map(kind_of, bases)), None)
        members: dict[str, Any] = {"__tested__": is_tested}
        for method in methods:
            if not is_dunder(method):
                if is_tested and kind and KINDS[kind].fill:
                    members[method] = property(lambda owner, method=method: self._ask("getattr", owner, method))
            elif not kind or method not in ("__eq__", "__hash__") and (is_tested or method not in _BY_VALUE):
                members[method] = self._method(method)
        if "__eq__" in members:
            members["__ne__"] = lambda one, other: self._unequal(one, other)
        return members

    def _method(self, name: str) -> Callable[..., Any]:
        if name == "__eq__":
            return lambda one, other: self._equal(one, other)
        if name == "__contains__":
            return lambda container, item: self._contains(container, item)
        if name in ORDERING:
            return lambda one, other: self._ordered(name, one, other)
        if name in ARITHMETIC:
            return lambda one, other, *rest: self._calculate(name, one, other, *rest)
        if name in _MEASURES:
            return lambda one, *rest: self._measure(name, one, *rest)
        return forward(self._ask, name)

    def _own(self, name: str, owner: Any, *arguments: Any) -> Any:
        return self._ask("special", owner, name, arguments, ())

    def _measure(self, name: str, owner: Any, *arguments: Any) -> Any:
        if id(owner) in self._differences:
            raise TypeError("An object of the program cannot say how far it is from a value of the tests.")
        if name not in CONVERSIONS:
            return self._own(name, owner, *arguments)
        if (id(owner), name) not in self._numbers:
            self._numbers[id(owner), name] = self._own(name, owner)
        return self._numbers[id(owner), name]

    def _as_plain(self, owner: Any, like: Any) -> Any:
        """Return the object as a value that can be compared with `like`, or NotImplemented."""
        cls = type(owner)
        if id(owner) in self._differences:
            return NotImplemented
        if kind := kind_of(cls):
            plain = plain_class(kind)
            parts = KINDS[kind].parts(plain, owner)
            if not (fill := KINDS[kind].fill):
                return KINDS[kind].build(plain, *parts)
            fill(plain, copy := plain(), parts)
            return copy
        if isinstance(like, numbers.Number):
            conversions = {"__index__": operator.index, "__float__": float, "__complex__": complex, "__int__": int}
            return next((convert(owner) for name, convert in conversions.items() if hasattr(cls, name)), NotImplemented)
        if isinstance(like, str):
            return str(owner)
        is_iterable = hasattr(cls, "__iter__") or hasattr(cls, "__getitem__")
        for plain in (list, tuple, set, frozenset, dict):
            if is_iterable and isinstance(like, plain) and (plain is not dict or hasattr(owner, "keys")):
                return plain(owner)
        return NotImplemented

    def _equal(self, one: Any, other: Any) -> Any:
        if is_handle(other) and not kind_of(type(other)):
            return one is other or self._ask("relates", "__eq__", one, other) is True
        plain = self._as_plain(one, other)
        if plain is NotImplemented:
            return NotImplemented
        # Once the values are equal, the object has nothing to learn from the other one. It may still refuse it.
        return plain == other and self._own("__eq__", one, plain) is True

    def _unequal(self, one: Any, other: Any) -> Any:
        equal = self._equal(one, other)
        return equal if equal is NotImplemented else not equal

    def _ordered(self, name: str, one: Any, other: Any) -> Any:
        compare = getattr(operator, name)
        if not is_handle(other):
            plain = self._as_plain(one, other)
            return plain if plain is NotImplemented else compare(plain, other)
        answer = self._own(name, one, other)
        if answer is NotImplemented or not answer:
            return answer
        if not hasattr(type(other), name) or self._own(name, other, one) in (False, NotImplemented):
            return True
        # An order that holds both ways is no order, unless it is a tie.
        return name in ("__le__", "__ge__") and self._ask("relates", name, one, other) is True

    def _calculate(self, name: str, one: Any, other: Any, *rest: Any) -> Any:
        if is_handle(other):
            return self._own(name, one, other, *rest)
        is_reflected = name[3:-2] in OPERATORS and name[2] == "r"
        operation = name[2:-2] if name[2:-2] in OPERATORS else name[3:-2]
        if type(one).__tested__:
            result = self._own(name, one, other, *rest)
            is_object = is_handle(result) and not kind_of(type(result))
            is_difference = operation in _DIFFERENCES
            if is_object and (id(one) in self._differences or is_difference and name[2] != "i"):
                self._differences[id(result)] = result
            if is_object or not (is_difference or isinstance(other, numbers.Number) and not is_handle(result)):
                return result
        plain = self._as_plain(one, other)
        if plain is NotImplemented:
            return NotImplemented
        calculate = getattr(operator, f"__{operation}__")
        return calculate(other, plain) if is_reflected else calculate(plain, other)

    def _contains(self, container: Any, item: Any) -> bool:
        cls = type(container)
        if not cls.__tested__ and (hasattr(cls, "__iter__") or not is_handle(item)):
            return any(member is item or member == item for member in container)
        if not self._own("__contains__", container, item):
            return False
        return not all(self._claims(container, stranger) for stranger in _strangers(item))

    def _claims(self, container: Any, item: Any) -> bool:
        try:
            return bool(self._own("__contains__", container, item))
        except Exception:
            return False


def _strangers(item: Any) -> list[Any]:
    """Return values like `item`, of which no right container holds all."""
    noise = int.from_bytes(os.urandom(6), "big")
    if isinstance(item, int | float):
        return [type(item)(number) for number in (noise, noise + 1, -noise)]
    return [f"{noise:x}"] if isinstance(item, str) else [object()]
