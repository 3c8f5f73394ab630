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
_DIFFERENCES = ("__sub__", "__rsub__", "__xor__", "__rxor__")
_MEASURES = CONVERSIONS + UNARY + ("__len__",)
# An instance of a subclass of a plain class answers these by its plain value.
_EQUALITY = ("__eq__", "__hash__")
_BY_VALUE = _EQUALITY + ARITHMETIC + ORDERING + CONVERSIONS + UNARY + CONTAINER
_TO_NUMBER: dict[str, Any] = {"__index__": operator.index, "__float__": float, "__complex__": complex, "__int__": int}


class Judge:
    """Makes the methods of the mirrors of the program's classes."""

    def __init__(self, ask: Ask, wanted: Collection[str]) -> None:
        """`wanted` holds the names that the tests need from the program."""
        self._ask = ask
        # A program could define a class where a function is expected, so only a name with a capital counts.
        self._tested = {name for name in wanted if name[0].isupper()}
        self._numbers: dict[tuple[int, str], Any] = {}
        self._differences: dict[int, Any] = {}
        """For each object that was made from an expected value by subtraction, the difference as the tests find it."""

    def forget_numbers(self) -> None:
        """A call may change an object. Until then it keeps its number, so it cannot be both above and below a range."""
        self._numbers.clear()

    def methods_for(self, name: str, bases: tuple[type, ...], methods: list[str]) -> dict[str, Any]:
        """Return the methods of the mirror of a class of the program that defines `methods`."""
        is_tested = name in self._tested or any(getattr(base, "__tested__", False) for base in bases)
        kind = next(filter(None, map(kind_of, bases)), None)
        members: dict[str, Any] = {"__tested__": is_tested}
        for method in methods:
            if not is_dunder(method):
                if is_tested and kind and KINDS[kind].fill:
                    members[method] = self._attribute(method)
            elif not kind or method not in (_EQUALITY if is_tested else _BY_VALUE):
                members[method] = self._method(method)
        if "__eq__" in members:
            members["__ne__"] = lambda one, other: self._unequal(one, other)
        return members

    def _attribute(self, name: str) -> property:
        return property(lambda owner: self._ask("getattr", owner, name))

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
            difference = self._differences[id(owner)]
            if difference is NotImplemented or not hasattr(difference, name):
                raise TypeError("An object of the program cannot say how far it is from a value of the tests.")
            return getattr(difference, name)(*arguments)
        if name not in CONVERSIONS:
            return self._own(name, owner, *arguments)
        if (id(owner), name) not in self._numbers:
            self._numbers[id(owner), name] = self._own(name, owner)
        return self._numbers[id(owner), name]

    def _as_plain(self, owner: Any, like: Any) -> Any:
        """Return the object as a value that can be compared with `like`, or NotImplemented."""
        cls = type(owner)
        if id(owner) in self._differences:
            return self._differences[id(owner)]
        if kind := kind_of(cls):
            plain = plain_class(kind)
            parts = KINDS[kind].parts(plain, owner)
            if not (fill := KINDS[kind].fill):
                return KINDS[kind].build(plain, *parts)
            fill(plain, copy := plain(), parts)
            return copy
        if isinstance(like, numbers.Number):
            return next((convert(owner) for name, convert in _TO_NUMBER.items() if hasattr(cls, name)), NotImplemented)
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
        if not is_handle(other) and not type(one).__tested__:
            return self._calculate_plainly(name, one, other)
        is_difference = name in _DIFFERENCES and not is_handle(other)
        is_difference |= id(one) in self._differences or id(other) in self._differences
        # The object must show its value before it sees the other one.
        plain = self._calculate_plainly(name, one, other) if is_difference else NotImplemented
        result = self._own(name, one, other, *rest)
        if is_handle(result) and not kind_of(type(result)):
            if is_difference:
                self._differences[id(result)] = plain
            return result
        if is_difference:
            return plain
        is_scaled = isinstance(other, numbers.Number) and isinstance(result, numbers.Number)
        return self._calculate_plainly(name, one, other) if is_scaled and not is_handle(other) else result

    def _calculate_plainly(self, name: str, one: Any, other: Any) -> Any:
        plain = self._as_plain(one, other)
        if plain is NotImplemented or is_handle(other):
            return NotImplemented
        form, operation = ("", name[2:-2]) if name[2:-2] in OPERATORS else (name[2], name[3:-2])
        left, right = (other, plain) if form == "r" else (plain, other)
        calculate: Any = divmod if operation == "divmod" else getattr(operator, f"__{operation}__")
        try:
            return calculate(left, right)
        except TypeError:
            return NotImplemented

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
