"""Filling typed dataclasses from config, with errors that name the key."""

import dataclasses
import difflib
from typing import Annotated, Any, TypeVar

from annotated_types import Ge, Gt, Le

from verl_arena.errors import ArenaError

T = TypeVar("T")
Count = Annotated[int, Ge(1)]
NonNegative = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
Share = Annotated[float, Ge(0), Le(1)]


class Strict:
    """Base of the dataclasses that `parse` fills: a key that is not a field is an error."""

    __pydantic_config__ = {"extra": "forbid"}


def parse(kind: type[T], values: Any, key: str) -> T:
    """Fill a `Strict` dataclass or check any other type, naming each wrong entry by its full config key."""
    from pydantic import TypeAdapter, ValidationError

    adapter = TypeAdapter(kind)
    try:
        return adapter.validate_python(values)
    except ValidationError as error:
        problems = []
        for item in error.errors():
            place = ".".join([key, *map(str, item["loc"])])
            if item["type"] == "unexpected_keyword_argument":
                problems.append(f"{place}: unknown key.{suggest(str(item['loc'][-1]), _field_names(kind))}")
            else:
                problems.append(f"{place}: {item['msg'].removeprefix('Value error, ')}.")
        raise ArenaError("\n".join(problems)) from None


def suggest(name: str, known: Any) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    near = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


def _field_names(kind: Any) -> set[str]:
    """The keys of a dataclass and of the dataclasses inside it."""
    if dataclasses.is_dataclass(kind):
        return {name for item in dataclasses.fields(kind) for name in (item.name, *_field_names(item.type))}
    return {name for inner in getattr(kind, "__args__", ()) for name in _field_names(inner)}
