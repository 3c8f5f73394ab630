"""Lists that extend each other, such as a conversation's prompts, stored once."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Prefix(Generic[T]):
    """The first items of a buffer that only grows. A chain of prefixes takes the memory of its longest."""

    def __init__(self, items: Sequence[T] = (), earlier: "Prefix[T] | None" = None) -> None:
        """It shares the buffer of `earlier` if the two agree as far as both go."""
        self.length = len(items)
        self.buffer: list[T] = list(items)
        if earlier and self.buffer[: len(earlier.buffer)] == earlier.buffer[: self.length]:
            earlier.buffer += self.buffer[len(earlier.buffer) :]
            self.buffer = earlier.buffer

    def to_list(self) -> list[T]:
        return self.buffer[: self.length]


class _PrefixField:
    def __set_name__(self, owner: type, name: str) -> None:
        self._attribute = f"_{name}"

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else getattr(instance, self._attribute).to_list()

    def __set__(self, instance: object, items: Any) -> None:
        # The descriptor is also the field's default.
        setattr(instance, self._attribute, Prefix(() if items is self else items))


def prefix_field() -> Any:
    """Declare a dataclass's list that is stored as a `Prefix` in `_NAME`. Each read returns a new list.

    It is left out of the `repr`, which `asyncio.run` takes of its result, and which would spell out every prefix.
    """
    return field(default=_PrefixField(), repr=False)
