"""Filling typed dataclasses from config, with errors that name the key."""

import dataclasses
import difflib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Annotated, Any, TypeVar, get_args, get_origin

from annotated_types import Ge, Gt, Le

from verl_arena.errors import ArenaError

T = TypeVar("T")
_ANY = "NAME"
Count = Annotated[int, Ge(1)]
NonNegative = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
Share = Annotated[float, Ge(0), Le(1)]


class Strict:
    """The base class for dataclasses that are filled from the config. An unknown config key raises an error."""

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
                problems.append(f"{place}: unknown key.{_hint(kind, item['loc'], key)}")
            else:
                problems.append(f"{place}: {item['msg'].removeprefix('Value error, ')}.")
        raise ArenaError("\n".join(problems)) from None


def require_known(names: Iterable[str], known: Collection[str], key: str, advice: str = "") -> None:
    """Refuse the first name that is not known. `key` is the setting or the option that gave it."""
    for name in names:
        if name not in known:
            message = f"{key}: {name!r} is not one of {', '.join(known)}.{suggest(name, known)} {advice}"
            raise ArenaError(message.strip())


def suggest(name: str, known: Any) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    near = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


def _hint(kind: Any, location: Sequence[Any], key: str) -> str:
    """Where a key of this very name belongs, or else the nearest one that would fit here."""
    *section, name = map(str, location)
    sections = dict(_sections(kind, ()))
    homes = [path for path, names in sections.items() if name in names]
    if homes:
        return f" It belongs under {' or '.join('.'.join((key, *path)) for path in homes)}."
    for path, names in sections.items():
        if len(path) == len(section) and all(own in (given, _ANY) for own, given in zip(path, section, strict=True)):
            return suggest(name, names)
    return ""


def _sections(kind: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Each dataclass within a type: where it stands, and its keys."""
    if dataclasses.is_dataclass(kind):
        yield path, [item.name for item in dataclasses.fields(kind)]
        for item in dataclasses.fields(kind):
            yield from _sections(item.type, (*path, item.name))
    is_collection = get_origin(kind) in (dict, list, tuple)
    for inner in get_args(kind):
        yield from _sections(inner, (*path, _ANY) if is_collection else path)
