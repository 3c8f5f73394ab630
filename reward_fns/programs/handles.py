"""Handles: stand-ins for objects that stay in the other process. This runs in the sandbox.

Each class of the other side has a mirror here, and a handle is an instance of its class's mirror. So `isinstance`,
`except` and the checks for protocols work as they would on the object itself.
"""

import importlib
import sys
import types
from collections.abc import Callable
from typing import Any

from verl_arena.reward_fns.programs.plain import EXTENSIBLE, KINDS, full_name, kind_of, plain_class

Ask = Callable[..., Any]
"""Takes the name of an operation and its arguments, and returns the other side's result."""


def _dunders(names: str) -> tuple[str, ...]:
    return tuple(f"__{name}__" for name in names.split())


OPERATORS = (
    "add",
    "sub",
    "mul",
    "matmul",
    "truediv",
    "floordiv",
    "mod",
    "divmod",
    "pow",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
)
ARITHMETIC = tuple(f"__{form}{name}__" for name in OPERATORS for form in ("", "r", "i"))
ORDERING = _dunders("lt le gt ge")
CONVERSIONS = _dunders("index int float complex")
UNARY = _dunders("abs neg pos invert round floor ceil trunc bool")
CONTAINER = _dunders("len iter reversed getitem setitem delitem contains")
TEXTS = _dunders("str repr format")
OTHERS = _dunders("call next missing enter exit aenter aexit aiter anext bytes fspath")
SPECIAL = frozenset(ARITHMETIC + ORDERING + CONVERSIONS + UNARY + CONTAINER + TEXTS + OTHERS + _dunders("eq hash"))
"""The special methods that a handle forwards, if its object's class has them."""

DESCRIPTIVE = _dunders("name qualname doc module")
# Libraries ask for other special attributes, such as `__array_ufunc__`, to hand an object control.
_FORWARDED_ATTRIBUTES = DESCRIPTIVE + _dunders("dict wrapped annotations slots members")


class Mirror(type):
    """The class of a mirror. Calling a mirror makes an instance in the other process."""

    __ask__: Ask

    def __init__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> None:
        """Give a subclass of a mirror its counterpart. `mirror_class` does not come through here."""
        mirrors = tuple(base for base in bases if isinstance(base, Mirror))
        for base in mirrors:
            for method in cls.__ask__("methods", base):
                if method not in vars(base):
                    type.__setattr__(base, method, _Inherited(base, method))
        shown = {key: value for key, value in members.items() if not is_dunder(key) or callable(value)}
        described = tuple((key, *_unwrapped(value)) for key, value in shown.items())
        cls.__ask__("subclass", name, mirrors, described, becomes=cls)

    def __call__(cls, /, *arguments: Any, **keywords: Any) -> Any:
        return cls.__ask__("call", cls, arguments, tuple(keywords.items()))

    def __getattr__(cls, name: str) -> Any:
        return _get(cls.__ask__, cls, name)

    def __setattr__(cls, name: str, value: Any) -> None:
        cls.__ask__("setattr", cls, name, value)

    def __delattr__(cls, name: str) -> None:
        cls.__ask__("delattr", cls, name)


class _EnumMirror(Mirror):
    def __iter__(cls) -> Any:
        return cls.__ask__("special", cls, "__iter__", (), ())

    def __len__(cls) -> int:
        return cls.__ask__("special", cls, "__len__", (), ())

    def __getitem__(cls, name: str) -> Any:
        return cls.__members__[name]


class _Inherited:
    """A method of a mirror, for `super()` to find."""

    def __init__(self, owner: Mirror, name: str) -> None:
        self.owner, self.name = owner, name

    def __get__(self, instance: Any, cls: type) -> Any:
        return self.owner.__ask__("bind", self.owner, self.name, instance, cls)


def _unwrapped(member: Any) -> tuple[str | None, Any]:
    """Return the name of the built-in decorator on a class's member, and what it decorates."""
    if isinstance(member, property):
        return "property", member.fget
    if isinstance(member, classmethod | staticmethod):
        return type(member).__name__, member.__func__
    return None, member


def is_handle(value: Any) -> bool:
    return isinstance(type(value), Mirror)


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def describe(cls: type) -> tuple[Any, ...]:
    """Return what the other side needs to make a mirror of this class."""
    own = [base for base in cls.__mro__ if not _is_shared(base)]
    kind = kind_of(cls)
    shadowed = {name for name in dir(plain_class(kind)) if not is_dunder(name)} if kind else set()
    methods = {name for base in own for name in vars(base) if name in SPECIAL or name in shadowed}
    present = tuple(sorted(name for name in methods if getattr(cls, name) is not None))
    is_enum = any(full_name(base) == "enum.Enum" for base in cls.__mro__)
    return cls.__name__, str(cls.__module__), cls.__bases__, present, cls.__hash__ is not None, is_enum


def shared_class(module: str, name: str) -> type | None:
    """Return this side's own copy of a plain class, or of an exception from a library that it has imported."""
    if f"{module}.{name}" in KINDS:
        return plain_class(f"{module}.{name}")
    if (module, name) == ("builtins", "NoneType"):
        return type(None)
    found = vars(sys.modules[module]).get(name) if _is_library(module) and module in sys.modules else None
    is_error = isinstance(found, type) and issubclass(found, BaseException) and _is_library(found.__module__)
    return found if is_error or found is object or found is bool else None


def _is_library(module: str) -> bool:
    """A test runner's exceptions steer the run, so the other side may not name them."""
    package = module.partition(".")[0]
    return package == "numpy" or (package in sys.stdlib_module_names and package != "unittest")


def _is_shared(cls: type) -> bool:
    return cls is object or full_name(cls) in KINDS or (cls.__module__ == "builtins" and issubclass(cls, BaseException))


def forward(ask: Ask, name: str) -> Callable[..., Any]:
    """Return a special method that the other side carries out."""
    return lambda self, /, *arguments, **keywords: ask("special", self, name, arguments, tuple(keywords.items()))


def mirror_class(
    ask: Ask, description: tuple[Any, ...], methods_for: Callable[..., dict[str, Any]], namespace: dict[str, Any]
) -> Mirror:
    """`methods_for` takes the class's name, bases and method names, and returns the mirror's methods.

    A handle also counts as an instance of the class of the same name in `namespace`: both sides may define a
    `ListNode`, where one process would have had only one.
    """
    name, module, bases, methods, hashable, is_enum = description
    kept = tuple(
        base
        for base in bases
        if isinstance(base, Mirror) or full_name(base) in EXTENSIBLE or issubclass(base, BaseException)
    )

    def twin(self: Any) -> Any:
        if (module, name) == ("builtins", "generator"):
            return types.GeneratorType
        found = getattr(sys.modules.get("re"), name, None) if module == "re" else namespace.get(name)
        is_twin = isinstance(found, type) and not isinstance(found, Mirror) and kind_of(found) is None
        return found if is_twin else type(self)

    members = {
        "__ask__": staticmethod(ask),
        "__module__": module,
        "__class__": property(twin),
        "__doc__": property(lambda self: ask("getattr", self, "__doc__")),
        "__dict__": property(lambda self: ask("getattr", self, "__dict__")),
        "__getattr__": lambda self, attribute: _get(ask, self, attribute),
        "__setattr__": lambda self, attribute, value: _set(ask, self, attribute, value),
        "__delattr__": lambda self, attribute: ask("delattr", self, attribute),
        "__dir__": lambda self: ask("dir", self),
        "__copy__": lambda self: ask("copy", self),
        "__deepcopy__": lambda self, memo: ask("deepcopy", self),
        **{text: forward(ask, text) for text in TEXTS},
        **methods_for(name, kept, [method for method in methods if method in SPECIAL or not is_dunder(method)]),
    }
    if not hashable:
        members["__hash__"] = None
    if (module, name) == ("builtins", "function"):
        members["__get__"] = lambda self, instance, cls: self if instance is None else types.MethodType(self, instance)
    is_enum = is_enum or any(isinstance(base, _EnumMirror) for base in kept)
    mirror = type.__new__(_EnumMirror if is_enum else Mirror, name, kept, members)
    if module == "collections.abc" and name in ("Mapping", "Sequence", "Set"):
        getattr(sys.modules[module], name).register(mirror)
    return mirror


def _get(ask: Ask, owner: Any, name: str) -> Any:
    if name == "__dataclass_fields__":
        fields = ask("dataclass_fields", owner)
        return importlib.import_module("dataclasses").make_dataclass("Fields", fields).__dataclass_fields__
    if is_dunder(name) and name not in _FORWARDED_ATTRIBUTES:
        raise AttributeError(name)
    return ask("getattr", owner, name)


def _set(ask: Ask, owner: Any, name: str, value: Any) -> None:
    if is_dunder(name) and isinstance(owner, BaseException):
        BaseException.__setattr__(owner, name, value)  # As its traceback and its cause.
    else:
        ask("setattr", owner, name, value)
