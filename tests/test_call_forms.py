"""Whatever a model writes in a call reaches the tool unchanged, in every form of call."""

import asyncio
import json
import random
from typing import Any, Literal

import pytest
from tokenizers import normalizers
from verl.experimental.agent_loop.tool_parser import FunctionCall, GLMToolParser, ToolParser

from tests.support import scripted_arena, settings, train
from tests.tool_templates import ALL_FORMS, tokenizer_for, written
from verl_arena import Tool
from verl_arena.plugins.tool_parsers import find_parsers
from verl_arena.text.chat import Chat
from verl_arena.toolkit.native import Native, choose_parser
from verl_arena.toolkit.tags import Tags
from verl_arena.toolkit.tool import offer

PIECES = [
    *("3.10", "007", "-0", "1e5", "true", "True", "null", "None", "NaN", "[1, 2]", '{"a": 1}', '"quoted"', "4:30"),
    *("<think>", "</think>", "<|channel>", "<channel|>", "<tool_call>", "</tool_call>", "<function=f>", "</function>"),
    *("<parameter=x>", "</parameter>.", "<arg_key>", "<arg_value>", "</arg_value>.", "</invoke>", "<tool_call|>"),
    *("<|tool_call_end|>", "<|call|>", "<|end|>", "<store>", '{"name": "store", "arguments": {}}'),
    *(" ", "\n", "\t", "\r\n", ",", ":", "{", "}", "]", "\\", "\\n", "'", '"', "&amp;", "word"),
    *("é", "e\u0301", "漢字", "😀", "\u2028"),
]
"""No form without escapes can hold a value's closing tag right before what may follow one. Hence the points."""
KEYS = ("a", "name", "two words", "x-y", "ключ", "7")
MALFORMED = "the call is malformed, and could not be read"


def store(text: str, count: int, share: float, flag: bool, words: list[str], tree: dict[str, Any], limit: int | None):
    """Stores."""


def random_text(rng):
    return "".join(rng.choices(PIECES, k=rng.choice([0, 1, 1, 2, 5])))


def random_value(rng, depth=0):
    kind = rng.choice(["text", "text", "plain", "list", "object"] if depth < 3 else ["text", "plain"])
    if kind == "list":
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    if kind == "object":
        return {key: random_value(rng, depth + 1) for key in rng.sample(KEYS, rng.randrange(3))}
    return random_text(rng) if kind == "text" else rng.choice([0, -7, 2**70 + 1, 2.0, -1.5e-9, True, False, None])


def random_arguments(rng):
    return {
        "text": random_text(rng),
        "count": rng.choice([0, -3, 2**70 + 1]),
        "share": rng.choice([0.1, -2.0, 1e-30]),
        "flag": rng.random() < 0.5,
        "words": [random_text(rng) for _ in range(rng.randrange(3))],
        "tree": {key: random_value(rng) for key in rng.sample(KEYS, 2)},
        "limit": rng.choice([None, 5]),
    }


class Reader:
    """Reads a message as a turn does, with the parser that is found for the tokenizer."""

    def __init__(self, tokenizer, *tools, name=None):
        self.chat = Chat(tokenizer)
        self.tools = {tool.name: tool for tool in map(offer, tools)}
        parser = asyncio.run(choose_parser(self.chat, name, find_parsers, "key"))
        self.form = Native(self.chat, list(self.tools.values()), parser)

    def __call__(self, message):
        """Return the arguments that each call's tool gets, or the call's fault."""
        calls = asyncio.run(self.form.calls_in(self.chat.tokenizer.encode(message, add_special_tokens=False)))
        return [call.fault or self.tools[call.name].convert(call.arguments) for call in calls]


def exactly(values):
    """Unlike `==`, this tells 2 from 2.0 and 1 from True."""
    return json.dumps(values, sort_keys=True)


def call_of(form, name, /, **arguments):
    return written(form, name, **arguments).removesuffix("<|end|>")


def with_reasoning(rng, form, markers, calls):
    if form == "harmony":
        thought = "<|channel|>analysis<|message|>I write to=functions.store next.<|end|><|start|>assistant"
        return rng.choice(["", thought]) + "<|start|>assistant".join(calls)
    opening, closing = markers
    thought = f"Perhaps {call_of(form, 'store', text='only a thought')}{closing}"
    start = rng.choice(["", "I will store it.\n", opening + thought, thought])
    return start + "".join(call + rng.choice(["", "\n", opening + thought]) for call in calls) + "<|end|>"


@pytest.mark.parametrize("form", ALL_FORMS)
def test_random_calls_reach_the_tool_as_they_were_written(form):
    read, rng = Reader(tokenizer_for(form), store), random.Random(form)
    for _ in range(60):
        sent = [random_arguments(rng) for _ in range(rng.choice([1, 1, 3]))]
        calls = [call_of(form, "store", **arguments) for arguments in sent]
        message = with_reasoning(rng, form, read.chat.markers, calls)
        assert exactly(read(message)) == exactly(sent), message


def test_random_calls_between_tags_reach_the_tool_as_they_were_written():
    chat, tool, rng = Chat(tokenizer_for("gemma")), offer(store), random.Random(0)
    form = Tags(chat, [tool], settings().seats["solver"])
    for _ in range(60):
        sent = random_arguments(rng)
        prose = rng.choice(["", "I use <store> now.\n", "<think>Hm.</think>"])
        message = f"{prose}<store>{json.dumps(sent, ensure_ascii=False)}</store>"
        (call,) = asyncio.run(form.calls_in(chat.tokenizer.encode(message)))
        assert exactly(tool.convert(call.arguments)) == exactly(sent), message


def tally(numbers: list[int]):
    return sum(numbers)


def install(version: str):
    return version


def loose(value, either: str | int = "", maybe: str | None = "", level: Literal["1", "2"] = "1"):
    return value


@pytest.mark.parametrize(
    ("form", "message", "arguments"),
    [
        ("gemma", "<|tool_call>call:tally{numbers:[4,5,6]}<tool_call|>", {"numbers": [4, 5, 6]}),
        ("gemma", "<|tool_call>call:tally{ numbers: [4, 5] }<tool_call|>", {"numbers": [4, 5]}),
        ("gemma", "<|tool_call>call:install{version:3.10}<tool_call|>", {"version": "3.10"}),
        ("gemma", "<|tool_call>call:install{version:4:30 pm}<tool_call|>", {"version": "4:30 pm"}),
        ("gemma", "<|tool_call>call:loose{value:[None,007]}<tool_call|>", {"value": [None, "007"]}),
        ("glm", call_of("glm", "install", version="3.10"), {"version": "3.10"}),
        ("glm", call_of("glm", "install", version="  indented\n"), {"version": "  indented\n"}),
        ("glm", call_of("glm", "loose", value=3, either="007"), {"value": 3, "either": "007"}),
        ("xml", call_of("xml", "loose", value=[1], either=7, maybe=None), {"value": [1], "either": 7, "maybe": None}),
        ("xml", call_of("xml", "loose", value="a", maybe="5", level="2"), {"value": "a", "maybe": "5", "level": "2"}),
        ("xml", call_of("xml", "install", version="null"), {"version": "null"}),
        ("xml", "<function=install><parameter=version>1</parameter></function>", {"version": "1"}),
        ("hermes", call_of("hermes", "install", version="<think>"), {"version": "<think>"}),
        ("hermes", '<tool_call>{"arguments": {"version": 3.10}, "name": "install"}</tool_call>', {"version": "3.10"}),
        ("hermes", '<tool_call>{"name": "install", "arguments": {"version": "a\nb"}}</tool_call>', {"version": "a\nb"}),
        ("hermes", call_of("hermes", "loose", value="3", either="7"), {"value": "3", "either": "7"}),
        (
            "harmony",
            '<|channel|>commentary to=functions.install <|constrain|>json<|message|>{"version":"1"}<|call|>',
            {"version": "1"},
        ),
    ],
)
def test_a_value_has_the_type_that_the_tool_declares(form, message, arguments):
    assert exactly(Reader(tokenizer_for(form), tally, install, loose)(message)) == exactly([arguments])


@pytest.mark.parametrize("form", ALL_FORMS)
def test_a_broken_call_beside_a_good_one_is_reported_and_not_made(form):
    good = call_of(form, "install", version="1")
    broken = call_of(form, "install", version="cut here").partition(" here")[0]
    assert Reader(tokenizer_for(form), install)(good + broken) == [{"version": "1"}, MALFORMED]


def test_a_gemma_call_that_is_never_closed_does_not_swallow_the_next():
    good = call_of("gemma", "install", version="1")
    read = Reader(tokenizer_for("gemma"), install)
    assert read("<|tool_call>call:install{ver" + good) == [MALFORMED, {"version": "1"}]


def test_a_tool_is_not_guessed_from_a_part_of_its_name():
    (parser,) = find_parsers(tokenizer_for("kimi"), "kimi")
    (call,) = asyncio.run(parser.parse(written("kimi", "uninstall", version="1"), [offer(install)]))
    assert (call.name, call.id) == ("uninstall", "functions.uninstall:0")


def test_a_tokenizer_does_not_normalise_an_argument():
    tokenizer = tokenizer_for("hermes")
    read = Reader(tokenizer, install)
    ids = tokenizer.encode(written("hermes", "install", version="e\u0301"))
    tokenizer.backend_tokenizer.normalizer = normalizers.NFC()
    (call,) = asyncio.run(read.form.calls_in(ids))
    assert call.arguments == {"version": "e\u0301"}


def test_verls_own_parsers_stay_registered_and_ours_answer_to_its_interface():
    tokenizer = tokenizer_for("glm")
    assert type(ToolParser.get_tool_parser("glm", tokenizer)) is GLMToolParser
    ids = tokenizer.encode("Now. " + written("glm", "install", version="3.10"))
    content, calls = asyncio.run(ToolParser.get_tool_parser("arena_glm", tokenizer).extract_tool_calls(ids))
    assert (content, calls) == ("Now. ", [FunctionCall(name="install", arguments='{"version": "3.10"}')])


def test_a_users_parser_is_used_as_it_is(monkeypatch):
    class Bracketed(ToolParser):
        tool_call_start_token = "install("

        async def extract_tool_calls(self, responses_ids, tools=None):
            inside, closed, _ = self.tokenizer.decode(responses_ids).partition("install(")[2].partition(")")
            return "", [FunctionCall(name="install", arguments=inside)] if closed else []

    monkeypatch.setitem(ToolParser._registry, "bracketed", Bracketed)
    read = Reader(tokenizer_for("unknown"), install, name="bracketed")
    assert read(written("unknown", "install", version="</think>")) == [{"version": "</think>"}]
    assert read("install({") == [MALFORMED]


def played(tokenizer, tools, messages, **role):
    """Play a turn in which the model writes these messages one after the other."""

    async def workflow(problem, team):
        return await team.solver.say(tools=tools)

    left = list(messages)
    own = settings(9000, roles={"solver": {"policy": "a", "tool_format": "native", **role}}, length=9000)
    (episode,) = train(scripted_arena(lambda *_: left.pop(0), own, workflow, tokenizer))
    return episode


@pytest.mark.parametrize("form", ALL_FORMS)
def test_a_result_comes_back_in_every_form(form):
    tokenizer = tokenizer_for(form)
    episode = played(tokenizer, [tally], [written(form, "tally", numbers=[4, 5, 6]), "#### 7"])
    shown = [index for index, own in zip(episode.final.ids, episode.final.mask, strict=True) if not own]
    assert [call.result for call in episode.final.calls] == ["15"]
    assert ">15<" in tokenizer.decode(shown)
    assert episode.grade.correct


def test_all_calls_of_a_message_are_made_while_the_role_has_calls_left():
    calls = "".join(call_of("one bare object", "tally", numbers=[number]) for number in range(70))
    episode = played(tokenizer_for("one bare object"), [tally], [calls, "#### 7"], max_calls=68)
    results = [call.result for call in episode.final.calls]
    assert results == [*map(str, range(68)), "error: no calls are left, so give your answer"]


def test_an_answer_is_kept_where_the_template_opens_no_reasoning_after_a_result():
    tokenizer = tokenizer_for("hermes")
    tokenizer.chat_template += "{% if add_generation_prompt and messages[-1].role == 'user' %}<think>{% endif %}"
    episode = played(tokenizer, [tally], ["Hm.</think>" + written("hermes", "tally", numbers=[7]), "#### 7"])
    assert episode.final.text == "#### 7"


@pytest.mark.parametrize(
    ("schema", "given", "expected"),
    [
        ({"type": "number"}, 2**70 + 1, 2**70 + 1),
        ({"type": ["integer", "number"]}, 2.0, 2.0),
        ({"anyOf": [{}, {"type": "null"}]}, "3", "3"),
        ({"enum": [1, 2]}, "2", 2),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, {"a": "1"}, {"a": 1}),
        ({"type": "array", "prefixItems": [{"type": "string"}, {"type": "integer"}]}, [1, "2"], ["1", 2]),
        ({"allOf": [{"$ref": "#/definitions/count"}]}, "2", 2),
    ],
)
def test_conversion_follows_the_whole_schema_and_rounds_nothing(schema, given, expected):
    parameters = {"type": "object", "properties": {"x": schema}, "definitions": {"count": {"type": "integer"}}}
    tool = offer(Tool(dict, {"name": "take", "parameters": parameters}))
    assert exactly(tool.convert({"x": given})) == exactly({"x": expected})
