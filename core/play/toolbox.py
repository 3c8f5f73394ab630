"""The tools of one turn: describing them to the model, and finding and running its calls.

A call is `<NAME>argument</NAME>`, with a JSON object as the argument if the tool has several parameters. That form
needs nothing from a chat template, so it works for any model.
"""

import inspect
import json
import re
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any

from verl_arena.episode import ToolCall
from verl_arena.errors import ArenaError
from verl_arena.utils.threads import call_user

Once = Callable[[Hashable, Callable[[], Awaitable[Any]]], Awaitable[Any]]


@dataclass(frozen=True)
class _Tool:
    source: Any
    description: str
    parameters: dict[str, bool]
    """By name: whether it takes text, as opposed to a JSON value."""


class Toolbox:
    def __init__(self, tools: Sequence[Any], once: Once) -> None:
        self._tools = dict(map(_described, tools))
        if len(self._tools) < len(tools):
            raise ArenaError("Two tools given to say() have the same name.")
        self._once = once
        self._instances: dict[str, str] = {}
        self._history: dict[str, list[str]] = {name: [] for name in self._tools}
        self._executed = dict.fromkeys(self._tools, 0)
        self.stops = tuple(f"</{name}>" for name in self._tools)

    def description(self) -> str:
        lines = []
        for name, tool in self._tools.items():
            shown = json.dumps(dict.fromkeys(tool.parameters, "...")) if len(tool.parameters) > 1 else None
            lines.append(f"<{name}>{shown or ''.join(tool.parameters)}</{name}> {tool.description}".rstrip())
        return "\n".join(lines)

    def find(self, text: str) -> tuple[str, str | None] | None:
        """The tool whose closing tag ended an exchange, and its argument: None if the tag was never opened."""
        closing = re.search("|".join(map(re.escape, self.stops)), text)
        if not closing:
            return None
        name = closing[0][2:-1]
        _, opened, argument = text[: closing.start()].rpartition(f"<{name}>")
        return name, argument.strip() if opened else None

    async def call(self, name: str, argument: str | None) -> ToolCall:
        """What a tool raises goes back to the model as the result, except an ArenaError, which stops the run."""
        if argument is None:
            return ToolCall(name, "", f"error: a call starts with <{name}>", valid=False)
        # A tool may keep state through a turn, so its earlier calls are part of the question.
        self._history[name].append(argument)
        key = ("tool", _identity(self._tools[name].source), *self._history[name])
        return await self._once(key, lambda: self._run(name, argument))

    async def close(self) -> None:
        for name, instance in self._instances.items():
            await self._tools[name].source.release(instance)

    async def _run(self, name: str, argument: str) -> ToolCall:
        source = self._tools[name].source
        if _is_verls(source):
            if name not in self._instances:
                self._instances[name] = (await source.create())[0]
            # Calls that were answered from the cache never reached this instance.
            for missed in self._history[name][self._executed[name] : -1]:
                await self._attempt(name, missed)
            self._executed[name] = len(self._history[name])
        return await self._attempt(name, argument)

    async def _attempt(self, name: str, argument: str) -> ToolCall:
        source = self._tools[name].source
        try:
            arguments = _arguments(self._tools[name], argument)
            if _is_verls(source):
                result = (await source.execute(self._instances[name], arguments))[0].text or ""
            else:
                result = await call_user(source, **arguments)
        except ArenaError:
            raise
        except Exception as error:
            return ToolCall(name, argument, f"error: {error or type(error).__name__}", valid=False)
        return ToolCall(name, argument, str(result), valid=True)


def _is_verls(tool: Any) -> bool:
    return hasattr(tool, "tool_schema") and hasattr(tool, "execute")


def _identity(tool: Any) -> Hashable:
    """Equal for functions that a workflow defines anew in each replay, as long as they close over equal things."""
    if not inspect.isfunction(tool):
        return _Held(tool)
    closed_over = inspect.getclosurevars(tool).nonlocals.values()
    defaults = (*(tool.__defaults__ or ()), *(tool.__kwdefaults__ or {}).values())
    return tool.__code__, *map(_Held, (*closed_over, *defaults))


class _Held:
    """Text, numbers and methods compare by value, and anything else by identity."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._key = (type(value), value if isinstance(value, str | int | float | MethodType) else id(value))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Held) and self._key == other._key


def _described(tool: Any) -> tuple[str, _Tool]:
    if _is_verls(tool):
        schema = tool.tool_schema.function
        kinds = {name: entry.type == "string" for name, entry in schema.parameters.properties.items()}
        return schema.name, _Tool(tool, schema.description, kinds)
    name = getattr(tool, "__name__", "")
    if not callable(tool) or not name.isidentifier():
        raise TypeError(f"a tool is a named function or an instance of verl's BaseTool, not {tool!r}")
    parameters = inspect.signature(tool).parameters.values()
    kinds = {item.name: item.annotation in (str, "str", item.empty) for item in parameters}
    return name, _Tool(tool, " ".join((inspect.getdoc(tool) or "").split()), kinds)


def _arguments(tool: _Tool, argument: str) -> dict[str, Any]:
    if not tool.parameters:
        return {}
    if len(tool.parameters) == 1:
        ((name, is_text),) = tool.parameters.items()
        return {name: argument if is_text else json.loads(argument)}
    if not isinstance(arguments := json.loads(argument), dict):
        raise ValueError(f"give a JSON object with {', '.join(tool.parameters)}")
    return arguments
