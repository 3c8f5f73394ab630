"""A tool as a user gives it, and as a model is offered it."""

import functools
import inspect
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.toolkit.arguments import Convert, by_schema, by_signature
from verl_arena.toolkit.values import Schema

_NAME = re.compile(r"[\w.-]+")
_REMARKS = ("type", "title", "default")


@dataclass(frozen=True)
class Tool:
    """A function with options, to pass in `say(tools=...)`. An example is `Tool(send_mail, side_effects=True)`."""

    function: Any
    """A sync or async function that is called with keyword arguments, or an instance of verl's `BaseTool`."""
    schema: Mapping[str, Any] | None = None
    """The tool's schema in OpenAI's format, with `name`, `description` and `parameters`.

    By default, it is derived from the function.
    """
    side_effects: bool = False
    """Whether the tool changes something outside the episode.

    If so, every call in the episode is executed, and replays never call the tool.
    """
    timeout: float = 600
    """The time limit for one call, in seconds. After it, the model gets an error as the result.

    An entry of `arena.tools` uses its own `timeout` key instead.
    """


@dataclass(frozen=True)
class Offered:
    name: str
    description: str
    parameters: Schema
    convert: Convert
    source: Any
    side_effects: bool = False
    timeout: float = Tool.timeout

    @property
    def schema(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}

    @property
    def names(self) -> list[str]:
        """Of its parameters."""
        return list(self.parameters.get("properties", {}))

    @property
    def takes_plain_text(self) -> bool:
        """One text, of which the schema says no more than that."""
        own = [self.parameters["properties"][name] for name in self.names]
        return len(own) == 1 and _is_plain_text(own[0])


@dataclass(frozen=True)
class Asked:
    """A call as the model wrote it."""

    name: str
    written: str
    arguments: Any = None
    """A dict, unless the model has made a mistake."""
    fault: str | None = None
    """Why it cannot be made at all."""
    id: str | None = None


def _is_plain_text(schema: Schema | bool) -> bool:
    return isinstance(schema, dict) and schema.get("type") == "string" and all(key in _REMARKS for key in schema)


def is_verls(tool: Any) -> bool:
    return hasattr(tool, "tool_schema") and hasattr(tool, "execute")


def described(schema: Mapping[str, Any]) -> Offered:
    """Return a tool of which only the schema is known, since the caller runs it."""
    return _described(json.dumps(schema))


@functools.lru_cache(maxsize=1024)
def _described(schema: str) -> Offered:
    """A program sends its schemas with every request, and checking one takes milliseconds."""
    return offer(Tool(dict, json.loads(schema)))


def offer(given: Any) -> Offered:
    if isinstance(given, Offered):
        return given
    tool = given if isinstance(given, Tool) else Tool(given)
    source, schema = tool.function, tool.schema
    if is_verls(source):
        schema = schema or source.tool_schema.model_dump(exclude_none=True)
    elif not callable(source) or not (schema or getattr(source, "__name__", "").isidentifier()):
        raise TypeError(f"a tool is a named function, a Tool or an instance of verl's BaseTool, not {source!r}")
    if schema is None:
        description = " ".join((inspect.getdoc(source) or "").split())
        return Offered(source.__name__, description, *by_signature(source), source, tool.side_effects, tool.timeout)

    function = schema.get("function", schema)
    name = function.get("name")
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ArenaError(f"A tool's schema needs a name of letters, digits, -, _ and points, not {name!r}.")
    parameters = dict(function.get("parameters") or {"type": "object", "properties": {}})
    try:
        convert = by_schema(parameters)
    except ValueError as error:
        raise ArenaError(f"The tool {name}: {error}") from None
    description = function.get("description") or ""
    return Offered(name, description, parameters, convert, source, tool.side_effects, tool.timeout)
