"""Finding a user's function or class from `{path, name}` in the config."""

import contextlib
import functools
import importlib
import importlib.util
import inspect
import sys
import traceback
import typing
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.utils.seeds import derive_seed
from verl_arena.utils.validation import parse, suggest

_NOT_USERS = ("verl_arena", "importlib", "asyncio", "contextlib")


def load_module(path: str, key: str) -> ModuleType:
    """Import a Python file, or `pkg://a.b` as in verl. A file is run once in a process."""
    try:
        if path.startswith("pkg://"):
            return importlib.import_module(path.removeprefix("pkg://").replace("/", "."))
        return _run_file(Path(path.removeprefix("file://")).expanduser().resolve(), key)
    except ArenaError:
        raise
    except Exception:
        raise ArenaError(f"{key}: importing {path} failed.\n{user_traceback()}") from None


def load_object(spec: Mapping[str, Any], key: str) -> Any:
    """The object called `name` in the file `path`; without a path, `name` is dotted, as in `package.module.name`."""
    path, name = spec.get("path"), spec.get("name")
    if not name:
        raise ArenaError(f"{key}.name is missing: it names the function in {path}.")
    if not path:
        module_name, _, name = name.rpartition(".")
        if not module_name:
            raise ArenaError(f"{key}.path is missing: it names the file that defines {name!r}.")
        path = f"pkg://{module_name}"
    module = load_module(path, f"{key}.path")
    if not hasattr(module, name):
        raise ArenaError(f"{key}.name: {path} has no {name!r}.{suggest(name, vars(module))}")
    return getattr(module, name)


def load_async_function(spec: Mapping[str, Any], key: str) -> Callable[..., Awaitable[Any]] | None:
    """The function that `{path, name, **options}` names, if any, with those options."""
    options = options_of(spec)
    if not spec.get("name") and not spec.get("path"):
        if options:
            raise ArenaError(f"{key}.{next(iter(options))}: unknown key, since {key}.name names no function.")
        return None
    function = load_object(spec, key)
    if not inspect.iscoroutinefunction(function):
        raise ArenaError(f"{key}.name: {spec['name']} must be defined with `async def`.")
    return with_typed_options(function, options, key)


def with_typed_options(function: Callable[..., Any], options: Mapping[str, Any], key: str) -> Callable[..., Any]:
    """As `bind_options`, with each option parsed as its parameter's annotation says."""
    options = dict(options)
    for name in options.keys() & getattr(function, "__annotations__", {}).keys():
        with contextlib.suppress(NameError):
            options[name] = parse(type_hint(function, name), options[name], f"{key}.{name}")
    return bind_options(function, options, key)


def type_hint(function: Callable[..., Any], name: str) -> Any:
    """Resolve one annotation, since the others may name types that are imported for type checkers only."""
    alone = SimpleNamespace(__annotations__={name: function.__annotations__[name]})
    return typing.get_type_hints(alone, inspect.unwrap(function).__globals__, include_extras=True)[name]


def options_of(spec: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in spec.items() if name not in ("path", "name")}


def bind_options(function: Callable[..., Any], options: Mapping[str, Any], key: str) -> Callable[..., Any]:
    """Give a function its options from the config, refusing one that it does not take."""
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    unknown = [name for name in options if name not in parameters]
    if unknown and not takes_any:
        raise ArenaError(f"{key}.{unknown[0]}: unknown key.{suggest(unknown[0], parameters)}")
    return functools.partial(function, **options)


def user_traceback() -> str:
    """The exception being handled as text, since a user's exception class may not survive the trip between processes.

    It starts at the first frame that is not ours.
    """
    kind, error, frames = sys.exc_info()
    first = frames
    while first and not is_users(first.tb_frame):
        first = first.tb_next
    return "".join(traceback.format_exception(kind, error, first or frames)).rstrip()


def is_users(frame: FrameType) -> bool:
    """Tell whether a frame is neither ours nor part of the machinery through which we call users' code."""
    return not frame.f_globals.get("__name__", "").startswith(_NOT_USERS)


def _run_file(path: Path, key: str) -> ModuleType:
    name = f"arena_user_{path.stem}_{derive_seed(str(path)):x}"
    if name in sys.modules:
        return sys.modules[name]
    if not path.is_file():
        raise ArenaError(f"{key}: no such file: {path}")
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ArenaError(f"{key}: {path} is not a Python file.")
    # Last on the path: the file can import its neighbours, and they shadow nothing.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
