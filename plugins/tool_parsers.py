"""verl's parsers of tool calls, for the native format. `configs/hooks.yaml` leads here.

verl's own cut a value at a tag inside it, guess types from spelling, or skip a malformed call in silence. So each has
a subclass here, registered as `arena_NAME`, which hands on what the model wrote.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from verl.experimental.agent_loop import tool_parser as verls
from verl.experimental.agent_loop.tool_parser import FunctionCall, ToolParser
from verl.tools.schemas import OpenAIFunctionToolSchema

from verl_arena.errors import ArenaError
from verl_arena.toolkit.native import asked_with, malformed
from verl_arena.toolkit.syntax import TaggedForm, expect, gemma_object, json_call, json_value, quoted
from verl_arena.toolkit.tool import Asked, Offered
from verl_arena.toolkit.values import from_text

NAMES = ("hermes", "qwen3_coder", "glm", "gemma4", "kimi", "deepseek_v4", "minimax", "seed", "gpt-oss")
_NAME = r"([\w.-]+)"


class ExactParser(ToolParser):
    """Reads calls from left to right, so that nothing inside a value is taken for the start or the end of a call."""

    call_start: str
    """A regular expression for the place where a call begins."""
    section_start: str | None = None
    """What stands before a message's first call, if that is not verl's `tool_call_start_token`."""
    gives_text = False
    """Whether the form writes every value without quotes, so that only the tool's schema can tell its type."""

    def read_call(self, text: str, position: int) -> tuple[FunctionCall, int]:
        """Return the call that begins here and where it ends, or raise a ValueError."""
        raise NotImplementedError

    def read_calls(self, text: str) -> list[FunctionCall]:
        """Return all calls. A malformed one has no name, and its text as its arguments."""
        starts = re.compile(self.call_start)
        calls, position = [], 0
        while start := starts.search(text, position):
            try:
                call, position = self.read_call(text, start.start())
            except ValueError:
                following = starts.search(text, start.end())
                position = following.start() if following else len(text)
                call = FunctionCall(name="", arguments=text[start.end() : position])
            calls.append(call)
        return calls

    async def extract_tool_calls(self, responses_ids: list[int], tools: Any = None) -> tuple[str, list[FunctionCall]]:
        text = self.tokenizer.decode(responses_ids)
        return re.split(self.call_start, text, maxsplit=1)[0], self.read_calls(text)


@ToolParser.register("arena_hermes")
class HermesParser(ExactParser, verls.HermesToolParser):
    call_start = "<tool_call>"

    def read_call(self, text: str, position: int) -> tuple[FunctionCall, int]:
        name, arguments, end = json_call(text, position + len(self.call_start))
        return FunctionCall(name=name, arguments=arguments or "{}"), expect("</tool_call>", text, end).end()


@ToolParser.register("arena_gemma4")
class GemmaParser(ExactParser, verls.Gemma4ToolParser):
    call_start = r"<\|tool_call>"

    def read_call(self, text: str, position: int) -> tuple[FunctionCall, int]:
        head = expect(rf"{self.call_start}\s*call:{_NAME}", text, position)
        arguments, end = gemma_object(text, head.end())
        return FunctionCall(name=head[1], arguments=arguments), expect(r"<tool_call\|>", text, end).end()


@ToolParser.register("arena_kimi")
class KimiParser(ExactParser, verls.KimiToolParser):
    call_start = r"<\|tool_call_begin\|>"
    tool_call_start_token = "<|tool_call_begin|>"
    section_start = "<|tool_calls_section_begin|>"

    def read_call(self, text: str, position: int) -> tuple[FunctionCall, int]:
        call_id = rf"((?:functions\.)?{_NAME}(?::\d+)?)"
        head = expect(rf"{self.call_start}\s*{call_id}\s*<\|tool_call_argument_begin\|>", text, position)
        arguments, end = json_value(text, head.end())
        call = FunctionCall(name=head[2], arguments=arguments, tool_call_id=head[1])
        return call, expect(r"<\|tool_call_end\|>", text, end).end()


@ToolParser.register("arena_gpt-oss")
class HarmonyParser(ExactParser, verls.GptOssToolParser):
    """A call is a message whose header names a recipient, before or after its channel."""

    _REST_OF_HEADER = r"(?:<\|channel\|>|<\|constrain\|>|[\w ]){0,80}<\|message\|>"
    call_start = rf"\bto=(?!assistant\b)(?=[\w.-]{{1,200}}{_REST_OF_HEADER})"
    tool_call_start_token = "to=functions."

    @property
    def stop_token_ids(self) -> list[int]:
        return [self.tokenizer.convert_tokens_to_ids("<|call|>")]

    def read_call(self, text: str, position: int) -> tuple[FunctionCall, int]:
        head = expect(rf"to=(?:functions\.)?{_NAME}{self._REST_OF_HEADER}", text, position)
        arguments, end = json_value(text, head.end())
        return FunctionCall(name=head[1], arguments=arguments), expect(r"<\|\w+\|>|\Z", text, end).end()


class TaggedParser(ExactParser):
    form: TaggedForm
    gives_text = True

    def read_call(self, text: str, position: int) -> tuple[FunctionCall, int]:
        name, values, end = self.form.read(text, position)
        members = [f"{quoted(tag[1].strip())}: {self.as_json(tag, value)}" for tag, value in values]
        return FunctionCall(name=name, arguments="{" + ", ".join(members) + "}"), end

    def as_json(self, tag: re.Match[str], value: str) -> str:
        return quoted(value)


@ToolParser.register("arena_qwen3_coder")
class QwenParser(TaggedParser, verls.Qwen3XMLToolParser):
    call_start = r"<function=|<tool_call>(?!\s*<function=)"
    form = TaggedForm(rf"<function={_NAME}>", r"<parameter=([^<>\n]+)>", "</parameter>", "</function>")

    def as_json(self, tag: re.Match[str], value: str) -> str:
        """The template puts each value on lines of its own."""
        return quoted(value.removeprefix("\n").removesuffix("\n"))


@ToolParser.register("arena_seed")
class SeedParser(TaggedParser, verls.SeedToolParser):
    call_start = r"<function=|<seed:tool_call>(?!\s*<function=)"
    form = QwenParser.form


@ToolParser.register("arena_glm")
class GlmParser(TaggedParser, verls.GLMToolParser):
    call_start = "<tool_call>"
    form = TaggedForm(
        rf"<tool_call>\s*{_NAME}", r"<arg_key>([^<>]+)</arg_key>\s*<arg_value>", "</arg_value>", "</tool_call>"
    )


@ToolParser.register("arena_minimax")
class MiniMaxParser(TaggedParser, verls.MiniMaxToolParser):
    call_start = r"<invoke name=|<minimax:tool_call>(?!\s*<invoke name=)"
    form = TaggedForm(rf'<invoke name="{_NAME}">', r'<parameter name="([^"]+)">', "</parameter>", "</invoke>")


@ToolParser.register("arena_deepseek_v4")
class DeepSeekParser(TaggedParser, verls.DeepSeekV4ToolParser):
    call_start = r"<｜DSML｜invoke|<｜DSML｜tool_calls>(?!\s*<｜DSML｜invoke)"
    tool_call_start_token = "<｜DSML｜tool_calls>"
    gives_text = False
    form = TaggedForm(
        rf'<｜DSML｜invoke name="{_NAME}">',
        r'<｜DSML｜parameter name="([^"]+)" string="(true|false)">',
        "</｜DSML｜parameter>",
        "</｜DSML｜invoke>",
    )

    def as_json(self, tag: re.Match[str], value: str) -> str:
        if tag[2] == "true":
            return quoted(value)
        written, end = json_value(value, 0)
        expect(r"\Z", value, end)
        return written


class VerlParser:
    """A registered parser, as the native format uses one. A name of verl's own stands for its subclass here."""

    def __init__(self, name: str, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._parser = ToolParser.get_tool_parser(name, tokenizer)
        if name in NAMES and type(self._parser).__module__ == verls.__name__:
            self._parser = ToolParser.get_tool_parser(f"arena_{name}", tokenizer)
        ends = (index for index in self._parser.stop_token_ids if index not in (None, tokenizer.unk_token_id))
        self.stops = tuple(tokenizer.decode([index]) for index in ends)
        self.opening = getattr(self._parser, "tool_call_start_token", None)
        section = getattr(self._parser, "section_start", None) or self.opening
        patterns = [section and re.escape(section), getattr(self._parser, "call_start", None)]
        self.starts = "|".join(filter(None, patterns))

    async def parse(self, text: str, tools: Sequence[Offered]) -> list[Asked]:
        if isinstance(self._parser, ExactParser):
            # Not through ids, because a tokenizer may normalise the text.
            calls = self._parser.read_calls(text)
        else:
            ids = self._tokenizer.encode(text, add_special_tokens=False)
            _, calls = await self._parser.extract_tool_calls(ids, list(map(_as_text, tools)))
            if not calls and self.opening and self.opening in text:
                return [malformed(text.partition(self.opening)[2])]
        return [self._asked(call, tools) for call in calls]

    def _asked(self, call: FunctionCall, tools: Sequence[Offered]) -> Asked:
        if not call.name:
            return malformed(call.arguments)
        asked = asked_with(call.name, call.arguments, call.tool_call_id)
        tool = next((tool for tool in tools if tool.name == call.name), None)
        if tool and getattr(self._parser, "gives_text", False):
            values = {name: from_text(text, name, tool.parameters) for name, text in asked.arguments.items()}
            return replace(asked, arguments=values)
        return asked


def find_parsers(tokenizer: Any, name: str | None) -> list[VerlParser]:
    try:
        return [VerlParser(own, tokenizer) for own in ([name] if name else NAMES)]
    except ValueError:
        known = ", ".join(("tags", "native", "json", *NAMES))
        raise ArenaError(f"The tool_format {name!r} is not one of {known}, nor a registered ToolParser.") from None


def _as_text(tool: Offered) -> OpenAIFunctionToolSchema:
    """Told of other types, verl's parsers guess: a truth value that they cannot read becomes false."""
    parameters = {"type": "object", "properties": {name: {"type": "string"} for name in tool.names}}
    return verl_schema({"name": tool.name, "description": tool.description, "parameters": parameters})


def verl_schema(function: dict[str, Any]) -> OpenAIFunctionToolSchema:
    return OpenAIFunctionToolSchema(type="function", function={"description": "", **function})
