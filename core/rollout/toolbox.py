"""The tools of one turn: running the model's calls, and making none twice that need not or must not be."""

import inspect
from collections.abc import Hashable, Sequence
from types import MethodType
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.rollout.memo import Memo
from verl_arena.toolkit.tool import Asked, Offered, is_verls
from verl_arena.types.turn import ToolCall
from verl_arena.utils.outside import encodable, masking_errors, safe_result
from verl_arena.utils.secrets import masked
from verl_arena.utils.threads import call_user
from verl_arena.utils.time_limits import limited

NOT_IN_A_REPLAY = "this tool is not available now"


class Toolbox:
    def __init__(self, tools: Sequence[Offered], memo: Memo, seed: int, replayed: bool) -> None:
        """`seed` is the turn's own. A `replayed` turn is no part of the episode as it was played."""
        self.tools = {tool.name: tool for tool in tools}
        self._memo, self._seed, self._replayed = memo, seed, replayed
        self._instances: dict[str, str] = {}
        self._history: dict[str, list[Asked]] = {name: [] for name in self.tools}
        self._executed = dict.fromkeys(self.tools, 0)

    async def call(self, asked: Asked) -> ToolCall:
        """What a tool raises goes back to the model as the result, except an ArenaError."""
        if asked.fault:
            return refusal(asked, asked.fault)
        if asked.name not in self.tools:
            return refusal(asked, f"there is no such tool, only {', '.join(self.tools)}")
        tool = self.tools[asked.name]
        # A tool may keep state through a turn, so its earlier calls are part of the question.
        self._history[tool.name].append(asked)
        history = tuple(earlier.written for earlier in self._history[tool.name])
        if not tool.side_effects:
            return await self._memo.once(("tool", tool.name, _identity(tool.source), history), lambda: self._run(asked))

        own, alike = ("effect", tool.name, self._seed, history), ("effect", tool.name, asked.written)
        if not self._replayed:
            call = await self._memo.once(own, lambda: self._run(asked))
            self._memo.keep(alike, call)
            return call
        if made := await self._memo.find(own) or await self._memo.find(alike):
            return made
        self._memo.cost.update(withheld_calls=1)
        return refusal(asked, NOT_IN_A_REPLAY)

    async def close(self) -> None:
        for name, instance in self._instances.items():
            with masking_errors():
                await self.tools[name].source.release(instance)

    async def _run(self, asked: Asked) -> ToolCall:
        tool = self.tools[asked.name]
        if is_verls(tool.source):
            if tool.name not in self._instances:
                with masking_errors():
                    self._instances[tool.name] = (await tool.source.create())[0]
            # Calls that were answered from the cache never reached this instance.
            for missed in [] if tool.side_effects else self._history[tool.name][self._executed[tool.name] : -1]:
                await self._attempt(tool, missed)
            self._executed[tool.name] = len(self._history[tool.name])
        return await self._attempt(tool, asked)

    async def _attempt(self, tool: Offered, asked: Asked) -> ToolCall:
        if not isinstance(asked.arguments, dict):
            return refusal(asked, f"give a JSON object with {', '.join(tool.names)}")
        try:
            with masking_errors():
                result = str(await limited(self._execute(tool, tool.convert(asked.arguments)), tool.timeout))
        except ArenaError:
            raise
        except Exception as error:
            return refusal(asked, masked(encodable(str(error))) or type(error).__name__)
        return ToolCall(tool.name, asked.written, safe_result(result), valid=True)

    async def _execute(self, tool: Offered, arguments: dict[str, Any]) -> Any:
        if is_verls(tool.source):
            response = (await tool.source.execute(self._instances[tool.name], arguments))[0]
            unseen = [
                f"[{kind}, which cannot be shown]" for kind in ("image", "video") if getattr(response, kind, None)
            ]
            return "\n".join(filter(None, [response.text, *unseen]))
        return await call_user(tool.source, **arguments)


def refusal(asked: Asked, reason: str) -> ToolCall:
    return ToolCall(asked.name, asked.written, f"error: {reason}", valid=False)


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
