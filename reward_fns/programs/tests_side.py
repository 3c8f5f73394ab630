"""The tests' end of the bridge: what the program may do to the tests' objects. This runs in the sandbox."""

import builtins
import sys
import types
from collections.abc import Callable, Collection
from typing import Any, BinaryIO, NoReturn

from verl_arena.reward_fns.programs.bridge import Bridge, resolve
from verl_arena.reward_fns.programs.handles import DESCRIPTIVE, OPERATORS, is_dunder, is_handle
from verl_arena.reward_fns.programs.judging import Judge
from verl_arena.reward_fns.programs.plain import KINDS, kind_of, plain_class

_NAMED_TUPLES = ("_fields", "_asdict", "_replace", "_make")
_ITERATING = ("__next__", "next", "send", "throw")
_CHANGING = ("__call__", "__setitem__", "__delitem__", *(f"__i{name}__" for name in OPERATORS))
_RUNNERS = ("unittest", "_pytest")


class TestsSide(Bridge):
    def __init__(
        self,
        pipes: tuple[BinaryIO, BinaryIO],
        namespace: dict[str, Any],
        words: Collection[str],
        fail: Callable[[], NoReturn],
    ) -> None:
        super().__init__(*pipes, 1, namespace)
        self._judge = Judge(self.ask, words)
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
        self.was_used |= operation not in ("load", "seed")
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
        return result

    def carry_out(self, operation: str, *arguments: Any) -> tuple[str, Any]:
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
        """Print what the program has printed, wherever the tests send their output just now."""
        for stream, text in zip((sys.stdout, sys.stderr), news, strict=True):
            if type(text) is str and text:
                stream.write(text)

    def give_up(self) -> NoReturn:
        self._fail()

    def methods_for(self, name: str, bases: tuple[type, ...], methods: list[str]) -> dict[str, Any]:
        return self._judge.methods_for(name, bases, methods)

    def on_getattr(self, owner: Any, name: str) -> Any:
        if type(name) is not str or name not in DESCRIPTIVE:
            self._require_open(owner, name)
        return getattr(owner, name)

    def on_setattr(self, owner: Any, name: str, value: Any) -> None:
        if type(name) is str and not is_dunder(name) and not hasattr(owner, name):
            self._marks.add((id(owner), name))
        self._require_field(owner, name)
        setattr(owner, name, value)

    def on_delattr(self, owner: Any, name: str) -> None:
        self._require_field(owner, name)
        delattr(owner, name)

    def _require_open(self, owner: Any, name: str) -> None:
        """The program may use public attributes and those that it added, but no way into the tests' variables."""
        if type(name) is not str or isinstance(owner, types.ModuleType):
            raise AttributeError("The program may not use this attribute of the tests.")
        cls = owner if isinstance(owner, type) else type(owner)
        kind = kind_of(cls)
        is_private = name.startswith("_") and name not in _NAMED_TUPLES and (id(owner), name) not in self._marks
        # `str.format` follows attributes, and so does a mock's `configure_mock`.
        is_inherited = kind is not None and not KINDS[kind].fill and hasattr(plain_class(kind), name)
        is_runners = any(base.__module__.startswith(_RUNNERS) and name in vars(base) for base in cls.__mro__)
        if is_private or is_inherited or is_runners:
            raise AttributeError(f"The program may not use the attribute {name} of the tests.")

    def _require_field(self, owner: Any, name: str) -> None:
        """The program may change an instance's data, but no class and no method."""
        self._require_open(owner, name)
        if isinstance(owner, type) or callable(getattr(type(owner), name, None)):
            raise AttributeError(f"The program may not replace {name} in the tests.")


class ProgramNames(dict[str, Any]):
    """The tests' built-in names. A name that neither they nor Python define is looked up in the program."""

    def __init__(self, program: Any) -> None:
        super().__init__(vars(builtins))
        self._program = program

    def __missing__(self, name: str) -> Any:
        try:
            return getattr(self._program, name)
        except AttributeError:
            raise KeyError(name) from None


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


def _is_verdict(error: BaseException) -> bool:
    """Whether an exception says that a test has failed or was skipped."""
    names = {base.__name__ for base in type(error).__mro__}
    return not is_handle(error) and not names.isdisjoint({"AssertionError", "SkipTest", "OutcomeException"})
