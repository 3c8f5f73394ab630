"""verl's parsers of tool calls, for the native format. `configs/hooks.yaml` leads here."""

import contextlib
from collections.abc import Sequence
from typing import Any

from verl.experimental.agent_loop.tool_parser import ToolParser
from verl.tools.schemas import OpenAIFunctionToolSchema

from verl_arena.errors import ArenaError
from verl_arena.toolkit.native import asked_with
from verl_arena.toolkit.tool import Asked, Offered

# hermes comes last, because it logs an error for a call in another form.
NAMES = ("qwen3_coder", "glm", "gemma4", "kimi", "deepseek_v4", "minimax", "seed", "gpt-oss", "hermes")


class VerlParser:
    def __init__(self, name: str, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._parser = ToolParser.get_tool_parser(name, tokenizer)
        ends = (index for index in self._parser.stop_token_ids if index not in (None, tokenizer.unk_token_id))
        self.stops = tuple(tokenizer.decode([index]) for index in ends)
        self.opening = getattr(self._parser, "tool_call_start_token", None)

    async def parse(self, text: str, tools: Sequence[Offered]) -> list[Asked]:
        ids = self._tokenizer.encode(text, add_special_tokens=False)
        _, calls = await self._parser.extract_tool_calls(ids, list(map(_as_text, tools)))
        return [asked_with(call.name, call.arguments) for call in calls]


def find_parsers(tokenizer: Any, name: str | None) -> list[VerlParser]:
    if name:
        try:
            return [VerlParser(name, tokenizer)]
        except ValueError:
            known = ", ".join(("tags", "native", "json", *NAMES))
            raise ArenaError(f"The tool_format {name!r} is not one of {known}, nor a registered ToolParser.") from None
    parsers = []
    for own in NAMES:
        with contextlib.suppress(ValueError):  # Another release of verl lacks it.
            parsers.append(VerlParser(own, tokenizer))
    return parsers


def _as_text(tool: Offered) -> OpenAIFunctionToolSchema:
    """Told of other types, verl's parsers guess: a truth value that they cannot read becomes false."""
    parameters = {"type": "object", "properties": {name: {"type": "string"} for name in tool.names}}
    return verl_schema({"name": tool.name, "description": tool.description, "parameters": parameters})


def verl_schema(function: dict[str, Any]) -> OpenAIFunctionToolSchema:
    return OpenAIFunctionToolSchema(type="function", function=function)
