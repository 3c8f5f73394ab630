"""The tests' end of the bridge: what the program may do to the tests' objects. This runs in the sandbox."""

import builtins
import importlib
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any, BinaryIO, NoReturn

from verl_arena.reward_fns.programs.bridge import Bridge, resolve
from verl_arena.reward_fns.programs.handles import DESCRIPTIVE, OPERATORS, Mirror, is_dunder, is_handle, shared_class
from verl_arena.reward_fns.programs.judging import Judge
from verl_arena.reward_fns.programs.plain import kind_of, plain_class

_NAMED_TUPLES = ("_fields", "_asdict", "_replace", "_make")
_ITERATING = ("__next__", "next", "send", "throw")
_CHANGING = ("__call__", "__setitem__", "__delitem__", *(f"__i{name}__" for name in OPERATORS))
_RUNNERS = ("unittest", "_pytest")


class TestsSide(Bridge):
    """The program is not trusted, so each of its requests is checked."""

    def __init__(
        self,
        pipes: tuple[BinaryIO, BinaryIO],
        namespace: dict[str, Any],
        plan: dict[str, Any],
        fail: Callable[[], NoReturn],
    ) -> None:
        """`plan` holds the fields of `script.Plan`, and `fail` ends the run."""
        super().__init__(*pipes, 1, namespace)
        self._judge = Judge(self.ask, set(plan["wanted"]))
        self._last_assertions = dict(plan["last_assertions"])
        self._fail = fail
        self._watched: dict[str, list[Any]] = {}
        self._marks: set[tuple[int, str]] = set()
        self._iterating: set[int] = set()
        self.was_used = False
        """Whether the tests have taken anything from the program."""
        self.program_exited = False
        """Whether the program has raised SystemExit, which must not look like the end of the script."""

    def watch(self, target: str) -> None:
        """Repeat in the program any patch that the tests make to this attribute of a library."""
        path, _, name = target.rpartition(".")
        owner = resolve(path)
        self._watched[target] = [owner, name, getattr(owner, name), getattr(owner, name)]

    def ask(self, operation: str, *arguments: Any, becomes: Any = None) -> Any:
        is_special = operation == "special"
        self.was_used |= operation not in ("load", "seed", "report_logs")
        if operation in ("call", "setattr") or (is_special and arguments[1] in _CHANGING):
            self._judge.forget_numbers()
        try:
            result = super().ask(operation, *arguments, becomes=becomes)
        except SystemExit:
            self.program_exited = True
            raise
        except StopIteration as error:
            if is_special and (arguments[1] in _ITERATING or id(arguments[0]) in self._iterating):
                raise
            # It would end a test's loop over `map(function, cases)` as if all had passed.
            raise RuntimeError("The program raised StopIteration.") from error
        if operation == "getattr" and arguments[1] in _ITERATING:
            self._iterating.add(id(result))
        if is_special and arguments[1] in ("__exit__", "__aexit__") and self._skips_assertions(*arguments[2][1:]):
            # The program's context manager may not swallow this exception.
            return False if arguments[1] == "__exit__" else _without_result(result)
        return result

    def _skips_assertions(self, error: BaseException | None, traceback: Any) -> bool:
        """Whether an exception that leaves a `with` block is a failed assertion, or keeps one from being made."""
        if error is None or traceback is None:
            return False
        # The frame is back at the `with`, and the traceback still has the line that raised.
        return _is_verdict(error) or traceback.tb_lineno <= self._last_assertions.get(traceback.tb_frame.f_lineno, 0)

    def carry_out(self, operation: str, *arguments: Any) -> tuple[str, Any]:
        if type(operation) is not str or not arguments or not _is_on_loan(arguments[0]):
            return "error", AttributeError("The program may only use objects that the tests have handed to it.")
        form, content = super().carry_out(operation, *arguments)
        if form == "error" and _is_verdict(content):
            self._fail()  # The program could swallow it, or read the expected value in its message.
        return form, content

    def news(self) -> tuple[Any, ...]:
        changes = []
        for target, watched in self._watched.items():
            owner, name, original, sent = watched
            now = watched[3] = getattr(owner, name, original)
            if now is not sent:
                changes.append((target,) if now is original else (target, now))
        return tuple(changes)

    def take_news(self, news: tuple[Any, ...]) -> None:
        """Repeat what the program has printed, warned of and logged, so that the tests can capture it."""
        *printed, events = news
        for stream, text in zip((sys.stdout, sys.stderr), printed, strict=True):
            if stream is not None and type(text) is str and text:
                stream.write(text)
        for kind, message, *details in events:
            if kind == "warning":
                warnings.warn_explicit(_warning(details[0], message), details[0], "solution.py", 1)
            else:
                importlib.import_module("logging").getLogger(details[0]).log(details[1], "%s", message)

    def give_up(self) -> NoReturn:
        self._fail()

    def methods_for(self, name: str, bases: tuple[type, ...], methods: list[str]) -> dict[str, Any]:
        return self._judge.methods_for(name, bases, methods)

    def on_getattr(self, owner: Any, name: str) -> Any:
        if type(name) is str and name == "__dict__" and not isinstance(owner, type):
            return {key: value for key, value in owner.__dict__.items() if self._is_open(owner, key)}
        if type(name) is not str or not (name in DESCRIPTIVE or self._is_open(owner, name)):
            raise AttributeError("The program may not use this attribute of the tests.")
        return getattr(owner, name)

    def on_setattr(self, owner: Any, name: str, value: Any) -> None:
        if type(name) is str and not is_dunder(name) and not hasattr(owner, name):
            self._marks.add((id(owner), name))
        self._require_field(owner, name)
        setattr(owner, name, value)

    def on_delattr(self, owner: Any, name: str) -> None:
        self._require_field(owner, name)
        delattr(owner, name)

    def _is_open(self, owner: Any, name: str) -> bool:
        """The program may use public attributes and those that it added, but no way into the tests' variables."""
        if type(name) is not str or isinstance(owner, types.ModuleType):
            return False
        cls = owner if isinstance(owner, type) else type(owner)
        kind = kind_of(cls)
        is_private = name.startswith("_") and name not in _NAMED_TUPLES and (id(owner), name) not in self._marks
        # `str.format` follows attributes, and so does a mock's `configure_mock`.
        is_inherited = kind is not None and hasattr(plain_class(kind), name)
        is_runners = any(base.__module__.startswith(_RUNNERS) and name in vars(base) for base in cls.__mro__)
        return not (is_private or is_inherited or is_runners)

    def _require_field(self, owner: Any, name: str) -> None:
        """The program may change an instance's data, but no class and no method."""
        if not self._is_open(owner, name) or isinstance(owner, type) or callable(getattr(type(owner), name, None)):
            raise AttributeError("The program may not change this attribute of the tests.")


class ProgramNames(dict[str, Any]):
    """The tests' built-in names. A name that neither they nor Python define is looked up in the program."""

    def __init__(self, program: Any) -> None:
        super().__init__(vars(builtins))
        self._program = program

    def __missing__(self, name: str) -> Any:
        try:
            value = getattr(self._program, name)
        except AttributeError:
            raise KeyError(name) from None
        # A variable may change, so only functions and classes are kept.
        if callable(value):
            self[name] = value
        return value


def program_module(program: Any, name: str) -> types.ModuleType:
    """Return the module that the tests import. `import *` brings nothing, so it cannot replace the tests' names."""

    class Solution(types.ModuleType):
        def __getattr__(self, attribute: str) -> Any:
            if is_dunder(attribute):
                raise AttributeError(attribute)
            return getattr(program, attribute)

        def __setattr__(self, attribute: str, value: Any) -> None:
            setattr(program, attribute, value)

        def __delattr__(self, attribute: str) -> None:
            delattr(program, attribute)

    return Solution(name)


async def _without_result(awaitable: Any) -> None:
    await awaitable


def _warning(category: Any, message: str) -> Warning:
    """A warning of the program's own class is made in its process."""
    if not issubclass(category, Warning):
        raise TypeError("A warning's class must be a Warning.")
    return category(message)


def _is_on_loan(value: Any) -> bool:
    """Whether the program holds only a handle of this object, and may therefore ask for it to be used.

    A library's class is not lent with its instances: `operator.attrgetter` would open any attribute.
    """
    cls = value if isinstance(value, type) else type(value)
    if isinstance(cls, Mirror) or shared_class(cls.__module__, cls.__name__):
        return False
    is_runners = any(base.__module__.startswith(_RUNNERS) for base in cls.__mro__)
    return cls is not value or (cls.__module__ == "__main__" and not is_runners)


def _is_verdict(error: BaseException) -> bool:
    """Whether an exception says that a test has failed or was skipped."""
    names = {base.__name__ for base in type(error).__mro__}
    return not is_handle(error) and not names.isdisjoint({"AssertionError", "SkipTest", "OutcomeException"})
