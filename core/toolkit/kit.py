"""The tools that `arena.tools` names, and each role's way of calling."""

import contextlib
import importlib
import warnings
from collections.abc import Sequence
from importlib import resources
from typing import Any

import yaml

from verl_arena.errors import ArenaError
from verl_arena.settings.arena import ToolSettings
from verl_arena.settings.run import Settings
from verl_arena.text.chat import Chat
from verl_arena.toolkit.native import JsonParser, Native, Parser, choose_parser
from verl_arena.toolkit.servers import Server
from verl_arena.toolkit.tags import Tags
from verl_arena.toolkit.tool import Offered, Tool, offer
from verl_arena.utils.loading import load_module, load_object, user_traceback
from verl_arena.utils.outside import masking_errors, remember_named
from verl_arena.utils.validation import suggest

Format = Tags | Native


class Toolkit:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._parsers: dict[tuple[Chat, str], Parser] = {}
        self._without_parser: set[Chat] = set()
        self._named: dict[str, Server | Offered] = {}
        for name, entry in settings.arena.tools.items():
            key = f"arena.tools.{name}"
            with masking_errors():
                self._named[name] = _local(entry, key) if entry.name else Server(entry, key)
        for role, seat in settings.seats.items():
            if seat.judge and seat.tools:
                raise ArenaError(f"arena.roles.{role}.tools: a judge cannot use tools.")
            for name in seat.tools:
                self._require(name, f"arena.roles.{role}.tools")

    async def offer(self, tools: Sequence[Any]) -> list[Offered]:
        """A text names an entry of `arena.tools`."""
        offered: list[Offered] = []
        for tool in tools:
            found = self._require(tool, "say(tools=...)") if isinstance(tool, str) else offer(tool)
            offered += await found.tools() if isinstance(found, Server) else [found]
        names = [tool.name for tool in offered]
        if len(set(names)) < len(names):
            raise ArenaError(f"Two tools given to one role have the same name, among {', '.join(names)}.")
        return offered

    async def format_for(self, role: str, chat: Chat, tools: Sequence[Offered], hands_back: bool = False) -> Format:
        """Return the role's form of a call. Unless it names one, calls that it hands back are native if they can be."""
        seat = self._settings.seats[role]
        if seat.tool_format not in (None, "tags"):
            return await self._native(role, chat, tools, str(seat.tool_format))
        if seat.tool_format is None and hands_back and chat.shows_calls and chat not in self._without_parser:
            if not tools:
                # There is nothing to parse, and finding a parser imports verl.
                return Native(chat, tools, JsonParser())
            with contextlib.suppress(ArenaError):
                return await self._native(role, chat, tools, "native")
            self._without_parser.add(chat)
        return Tags(chat, tools, seat)

    async def close(self) -> None:
        for entry in self._named.values():
            if isinstance(entry, Server):
                await entry.close()

    async def _native(self, role: str, chat: Chat, tools: Sequence[Offered], kind: str) -> Native:
        if (chat, kind) not in self._parsers:
            name = None if kind == "native" else kind
            key = f"arena.roles.{role}.tool_format"
            self._parsers[chat, kind] = await choose_parser(chat, name, self._find_parsers, key)
        return Native(chat, tools, self._parsers[chat, kind])

    def _find_parsers(self, tokenizer: Any, name: str | None) -> Sequence[Parser]:
        for path in self._settings.arena.imports:
            load_module(path, "arena.imports")
        return _verls().find_parsers(tokenizer, name)

    def _require(self, name: str, where: str) -> Server | Offered:
        if name not in self._named:
            raise ArenaError(f"{where}: arena.tools has no {name!r}.{suggest(name, self._named)}")
        return self._named[name]


def _local(entry: ToolSettings, key: str) -> Offered:
    """A function, a `Tool`, or a subclass or an instance of verl's `BaseTool`."""
    _remember_credentials(entry.config)
    found = load_object({"path": entry.path, "name": entry.name}, key)
    if isinstance(found, type) and hasattr(found, "execute"):
        found = _instance_of(found, entry, key)
    elif entry.config:
        raise ArenaError(f"{key}.config is for a subclass of verl's BaseTool, and {entry.name} is not one.")
    tool = found if isinstance(found, Tool) else Tool(found)
    side_effects = tool.side_effects if entry.side_effects is None else entry.side_effects
    try:
        return offer(Tool(tool.function, entry.schema or tool.schema, side_effects, entry.timeout))
    except TypeError as error:
        raise ArenaError(f"{key}: {error}.") from None


def _remember_credentials(config: dict[str, Any]) -> None:
    for name, value in config.items():
        if isinstance(value, dict):
            _remember_credentials(value)
        elif isinstance(value, str):
            remember_named(str(name), value)


def _instance_of(kind: Any, entry: ToolSettings, key: str) -> Any:
    try:
        schema = entry.schema and _verls().verl_schema(entry.schema.get("function", entry.schema))
        return kind(entry.config, schema)
    except Exception:
        raise ArenaError(f"{key}: making a {entry.name} failed. Does it need a schema?\n{user_traceback()}") from None


def _verls() -> Any:
    hooks = yaml.safe_load((resources.files("verl_arena.configs") / "hooks.yaml").read_text("utf-8"))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="verl")  # Of each of its engines that is not installed.
        return importlib.import_module(hooks["tools"])
