"""The plain values: those that cross between the tests and the program as copies. This runs in the sandbox.

A copy is built from its parts by the receiver's own class, so it carries none of the sender's behaviour.
"""

import functools
import importlib
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

ATOMS = frozenset({type(None), bool, int, float, str})
"""JSON holds these as they are."""


class Kind(NamedTuple):
    parts: Callable[[Any, Any], Any]
    """Takes the plain class and a value, and returns what the value holds."""
    build: Callable[..., Any]
    """Takes the plain class and the parts. For a mutable kind it takes the `shape`, and returns an empty value."""
    fill: Callable[[Any, Any, list[Any]], Any] | None = None
    """Takes the plain class, a mutable value and new parts, and replaces what the value holds."""
    shape: Callable[[Any], tuple[Any, ...]] = lambda value: ()


def _construct(cls: Any, *parts: Any) -> Any:
    return cls(*parts)


def _items(cls: Any, value: Any) -> list[Any]:
    return list(cls.__iter__(value))


def _fields(*names: str) -> Kind:
    return Kind(lambda cls, value: [getattr(value, name) for name in names], _construct)


def _pairs(cls: Any, value: Any) -> list[Any]:
    return list(itertools.chain.from_iterable(cls.items(value)))


def _fill_mapping(cls: Any, value: Any, parts: list[Any]) -> None:
    cls.clear(value)
    for key, item in zip(parts[::2], parts[1::2], strict=True):
        cls.__setitem__(value, key, item)


def _fill_defaultdict(cls: Any, value: Any, parts: list[Any]) -> None:
    cls.default_factory.__set__(value, parts[0])
    _fill_mapping(cls, value, parts[1:])


def _fill_deque(cls: Any, value: Any, parts: list[Any]) -> None:
    cls.__init__(value, parts[1:], parts[0])


def _refill(cls: Any, value: Any, parts: list[Any]) -> None:
    cls.__init__(value, parts)


def _array_parts(cls: Any, value: Any) -> list[Any]:
    array = _numpy().asarray(value)
    return array.ravel().tolist() if array.dtype.hasobject else [array.tobytes()]


def _array_shape(value: Any) -> tuple[Any, ...]:
    return value.shape, _numpy().lib.format.dtype_to_descr(value.dtype)


def _fill_array(cls: Any, value: Any, parts: list[Any]) -> None:
    if value.dtype.hasobject:
        for index, part in zip(_numpy().ndindex(value.shape), parts, strict=True):
            value[index] = part
    elif value.size:
        value[...] = _numpy().frombuffer(parts[0], value.dtype).reshape(value.shape)


def _fill_typed_array(cls: Any, value: Any, parts: list[Any]) -> None:
    value[:] = cls(value.typecode, parts[0])


def _numpy() -> Any:
    return importlib.import_module("numpy")


_COLLECTION = Kind(_items, lambda cls, *parts: cls(parts))
_MAPPING = Kind(_pairs, _construct, _fill_mapping)
_TEXT = Kind(lambda cls, value: [cls.__str__(value)], _construct)
_MOMENT = Kind(lambda cls, value: [cls.isoformat(value)], lambda cls, text: cls.fromisoformat(text))

KINDS = {
    "builtins.int": Kind(lambda cls, value: [int.__int__(value)], _construct),
    "builtins.float": Kind(lambda cls, value: [float.__float__(value)], _construct),
    "builtins.str": _TEXT,
    "builtins.bytes": Kind(lambda cls, value: [bytes.hex(value)], lambda cls, text: bytes.fromhex(text)),
    "builtins.complex": _fields("real", "imag"),
    "builtins.range": _fields("start", "stop", "step"),
    "builtins.slice": _fields("start", "stop", "step"),
    "builtins.ellipsis": _fields(),
    "builtins.NotImplementedType": _fields(),
    "builtins.tuple": _COLLECTION,
    "builtins.frozenset": _COLLECTION,
    "builtins.dict_keys": Kind(_items, lambda cls, *keys: dict.fromkeys(keys).keys()),
    "builtins.dict_values": Kind(_items, lambda cls, *values: dict(enumerate(values)).values()),
    "builtins.dict_items": Kind(_items, lambda cls, *items: dict(items).items()),
    "builtins.list": Kind(_items, _construct, _refill),
    "builtins.set": Kind(_items, _construct, _refill),
    "builtins.dict": _MAPPING,
    "builtins.bytearray": Kind(
        lambda cls, value: [bytes(value)], _construct, lambda cls, value, parts: cls.__init__(value, parts[0])
    ),
    "collections.Counter": _MAPPING,
    "collections.OrderedDict": _MAPPING,
    "collections.defaultdict": Kind(
        lambda cls, value: [value.default_factory, *_pairs(cls, value)], _construct, _fill_defaultdict
    ),
    "collections.deque": Kind(lambda cls, value: [value.maxlen, *_items(cls, value)], _construct, _fill_deque),
    "array.array": Kind(
        lambda cls, value: [value.tobytes()], _construct, _fill_typed_array, lambda value: (value.typecode,)
    ),
    "datetime.date": _MOMENT,
    "datetime.datetime": _MOMENT,
    "datetime.time": _MOMENT,
    "datetime.timedelta": _fields("days", "seconds", "microseconds"),
    "datetime.timezone": Kind(lambda cls, value: [value.utcoffset(None)], _construct),
    "decimal.Decimal": _TEXT,
    "fractions.Fraction": _fields("numerator", "denominator"),
    "pathlib.PosixPath": _TEXT,
    "pathlib.PurePosixPath": _TEXT,
    "uuid.UUID": _TEXT,
    "numpy.dtype": Kind(lambda cls, value: [_numpy().lib.format.dtype_to_descr(value)], _construct),
    "numpy.generic": Kind(lambda cls, value: [_numpy().asarray(value)], lambda cls, array: array[()]),
    "numpy.ndarray": Kind(_array_parts, lambda cls, *shape: _numpy().zeros(*shape), _fill_array, _array_shape),
}

EXTENSIBLE = frozenset(
    [f"builtins.{name}" for name in ("int", "float", "str", "bytes", "tuple", "frozenset", "list", "set", "dict")]
    + [f"collections.{name}" for name in ("Counter", "OrderedDict", "defaultdict", "deque")]
)
"""An instance of a subclass of these is a copy and a handle at once. Of the other kinds' subclasses, a copy crosses."""

_UNNAMED: list[Any] = [..., NotImplemented, {}.keys(), {}.values(), {}.items()]


def full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def _kind_of(cls: type) -> str | None:
    """Return the name of the plain class that `cls` is or extends, if there is one."""
    return next((name for name in map(full_name, cls.__mro__) if name in KINDS), None)


kind_of: Callable[[type], str | None] = functools.cache(_kind_of)


@functools.cache
def plain_class(name: str) -> Any:
    """Return the class of this kind. Any other name raises KeyError, so a sender cannot choose what is imported."""
    if name not in KINDS:
        raise KeyError(name)
    module, _, attribute = name.partition(".")
    unnamed = {full_name(type(value)): type(value) for value in _UNNAMED}
    return unnamed.get(name) or getattr(importlib.import_module(module), attribute)
