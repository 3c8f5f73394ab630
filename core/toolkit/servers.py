"""The tools of an MCP server, over stdio or HTTP, through the official client."""

import asyncio
import contextlib
import functools
import itertools
import json
import os
import sys
from collections.abc import AsyncIterator
from typing import Any

from verl_arena.errors import ArenaError, EpisodeError
from verl_arena.settings.arena import ToolSettings
from verl_arena.toolkit.tool import Offered, Tool, offer
from verl_arena.utils.outside import masked_stderr, remember_in_url, remember_named
from verl_arena.utils.retry import PassingFault, retried
from verl_arena.utils.secrets import remember
from verl_arena.utils.time_limits import untimed
from verl_arena.utils.validation import require_known
from verl_arena.utils.variables import read_variable

MAX_TOOLS = 512
_START_SECONDS = 120
_BAD_STATUS = "Server returned an error response"
"""The client's words for an HTTP status such as 429 or 503."""


class Server:
    """One connection for all episodes of a process. It is opened on first use, and again if it is lost."""

    def __init__(self, settings: ToolSettings, key: str) -> None:
        try:
            import mcp  # noqa: F401
        except ImportError:
            raise ArenaError(f"{key}: an MCP server needs the `mcp` extra, or `pip install mcp`.") from None
        for variable in (*settings.pass_env, settings.api_key_env):
            read_variable(variable, key)
        _remember_credentials(settings)
        self._settings, self._key = settings, key
        self._service = f"the MCP server of {key}"
        self._holder: asyncio.Task[None] | None = None
        self._opened: asyncio.Future[Any] | None = None
        self._tools: list[Offered] | None = None

    async def tools(self) -> list[Offered]:
        if self._tools is None:
            _, listed = await self._connection()
            self._tools = self._tools or self._offer(listed)
        return self._tools

    async def close(self) -> None:
        holder, self._holder = self._holder, None
        if holder and not holder.done():
            holder.cancel()
            await asyncio.wait([holder])

    def _offer(self, listed: list[Any]) -> list[Offered]:
        by_name = {tool.name: tool for tool in listed}
        require_known(self._settings.only or (), by_name, f"{self._key}.only")
        offered = []
        for tool in (by_name[name] for name in self._settings.only or by_name):
            side_effects = self._settings.side_effects
            if side_effects is None:
                side_effects = not (tool.annotations and tool.annotations.read_only_hint)
            call = functools.partial(self._call, tool.name, not side_effects)
            schema = {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
            offered.append(offer(Tool(call, schema, side_effects, self._settings.timeout)))
        if not offered:
            raise ArenaError(f"{self._key}: the server has no tools.")
        return offered

    async def _call(self, name: str, may_repeat: bool, /, **arguments: Any) -> str:
        """A call that was cut off may have had its effect, so only one without any is made again."""

        async def call() -> str:
            return await self._call_once(name, arguments)

        if may_repeat and self._settings.url:
            return await retried(self._service)(call)()
        # A program that this call has crashed would crash again, so it gets one more try at most.
        for _ in range(2 if may_repeat else 1):
            with contextlib.suppress(PassingFault):
                return await call()
        await self._connection()  # A server that stays down stops the run.
        raise EpisodeError(
            f"The connection to {self._service} was lost in a call of {name}.", f"losing {self._service}"
        )

    async def _call_once(self, name: str, arguments: dict[str, Any]) -> str:
        from mcp import MCPError
        from mcp.types import CONNECTION_CLOSED, INVALID_REQUEST

        client, _ = await self._connection()
        holder = self._holder
        try:
            result = await client.call_tool(name, arguments)
        except MCPError as error:
            is_lost = error.code == CONNECTION_CLOSED or (self._settings.url and error.code == INVALID_REQUEST)
            if not is_lost and _BAD_STATUS not in str(error):
                raise
            if is_lost and self._holder is holder:
                await self.close()
            raise PassingFault(str(error)) from None
        text = _text_of(result)
        if result.is_error:
            raise RuntimeError(text)
        return text

    async def _connection(self) -> tuple[Any, list[Any]]:
        with untimed():
            return await retried(self._service)(self._attempt)()

    async def _attempt(self) -> tuple[Any, list[Any]]:
        if self._opened is None or self._holder is None or self._holder.done():
            self._opened = asyncio.get_running_loop().create_future()
            self._holder = asyncio.ensure_future(self._hold(self._opened))
        try:
            return await asyncio.wait_for(asyncio.shield(self._opened), _START_SECONDS)
        except asyncio.TimeoutError:
            await self.close()
            raise PassingFault(f"it did not start within {_START_SECONDS} s") from None

    async def _hold(self, opened: asyncio.Future[Any]) -> None:
        """The client must be entered and left by one task."""
        fault: Exception = PassingFault("it was closed")
        try:
            async with self._client() as client:
                opened.set_result((client, await _listed(client)))
                await asyncio.Future()
        except (FileNotFoundError, PermissionError) as error:
            fault = ArenaError(f"{self._key}.command cannot be run: {error}")
        except Exception as error:
            while inner := getattr(error, "exceptions", None):
                error = inner[0]
            fault = error if isinstance(error, ArenaError) else PassingFault(repr(error))
        finally:
            if not opened.done():
                opened.set_exception(fault)

    @contextlib.asynccontextmanager
    async def _client(self) -> AsyncIterator[Any]:
        import httpx2
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        settings = self._settings
        async with contextlib.AsyncExitStack() as stack:
            if settings.url:
                key = os.environ.get(settings.api_key_env or "")
                headers = {"Authorization": f"Bearer {key}"} if key else {}
                http = httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(None, connect=10))
                transport = streamable_http_client(settings.url, http_client=await stack.enter_async_context(http))
            else:
                program, *arguments = settings.command
                variables = {name: os.environ[name] for name in settings.pass_env}
                program = sys.executable if program == "python" else program
                command = StdioServerParameters(command=program, args=arguments, env=variables)
                transport = stdio_client(command, errlog=stack.enter_context(masked_stderr()))
            yield await stack.enter_async_context(Client(transport))


def _remember_credentials(settings: ToolSettings) -> None:
    remember(os.environ.get(settings.api_key_env or ""))
    remember_in_url(settings.url or "")
    for name in settings.pass_env:
        remember_named(name, os.environ[name])
    for before, argument in itertools.pairwise(settings.command):
        option, has_value, value = argument.partition("=")
        if has_value and option.startswith("-"):
            remember_named(option, value)
        else:
            remember_named(before if before.startswith("-") else "", argument)


async def _listed(client: Any) -> list[Any]:
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor and page.tools and len(tools) <= MAX_TOOLS:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    if len(tools) > MAX_TOOLS:
        raise ArenaError(f"An MCP server lists more than the limit of {MAX_TOOLS} tools.")
    return tools


def _text_of(result: Any) -> str:
    """Return a result's content, and then its structured content unless the content already is that."""
    parts = list(map(_block_text, result.content))
    structured = result.structured_content
    if structured is not None and not _is_repeated(structured, parts):
        parts.append(json.dumps(structured, ensure_ascii=False))
    return "\n".join(parts)


def _block_text(block: Any) -> str:
    if block.type == "resource_link":
        return " ".join(filter(None, [f"[{block.name}]({block.uri})", block.description]))
    text = getattr(getattr(block, "resource", block), "text", None)
    return f"[{block.type}, which cannot be shown]" if text is None else text


def _is_repeated(structured: Any, texts: list[str]) -> bool:
    """The Python SDK puts a value that is no object under `result`, and gives each item of a list a text of its own."""
    is_wrapped = isinstance(structured, dict) and list(structured) == ["result"]
    value = structured["result"] if is_wrapped else structured
    if any(_spells(text, structured) or _spells(text, value) for text in texts):
        return True
    return isinstance(value, list) and 0 < len(value) == len(texts) and all(map(_spells, texts, value))


def _spells(text: str, value: Any) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        return bool(text == value or json.loads(text) == value)
    return False
