"""The gateway's two APIs, held to the openai package's own types, and what it refuses."""

import asyncio
import json
import os

import openai
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent

from tests.gateway import LOOKUP, ROLES, arena_for, ask, play, play_one, post, result, rows_of, user
from tests.tool_templates import written
from verl_arena.rollout.gateway.chat_completions import ChatCompletions
from verl_arena.rollout.gateway.protocol import Refusal
from verl_arena.rollout.gateway.responses import Responses
from verl_arena.rollout.gateway.server import MAX_REQUEST_BYTES

FLAT_LOOKUP = {"type": "function", **LOOKUP["function"]}
CHAT = {"model": "solver", "messages": [user("Q")]}
CALL = {"id": "1", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}


def script(policy, prompt, seed):
    return "\\boxed{7}<|end|>" if "FOUND" in prompt else "Grüße. " + written("hermes", "lookup", x="世界")


def events_in(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    lines = [line.removeprefix("data: ") for line in response.text.splitlines() if line.startswith("data: ")]
    return [json.loads(line) for line in lines if line != "[DONE]"]


def test_every_body_and_event_is_one_of_the_openai_packages_types():
    async def workflow(problem, team):
        chat, responses = CHAT | {"tools": [LOOKUP]}, {"model": "solver", "input": "Q", "tools": [FLAT_LOOKUP]}
        ChatCompletion.model_validate((await post(team, chat)).json(), strict=True)
        for chunk in events_in(await post(team, chat | {"stream": True, "stream_options": {"include_usage": True}})):
            ChatCompletionChunk.model_validate(chunk, strict=True)
        Response.model_validate((await post(team, responses, "responses")).json())
        events = events_in(await post(team, responses | {"stream": True}, "responses"))
        pydantic.TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        return "7"

    assert len(play_one(arena_for(workflow, script)).turns) == 4


async def by_chat(client, stream):
    async def answer(messages):
        request = {"model": "solver", "messages": messages, "tools": [LOOKUP]}
        if not stream:
            return (await client.chat.completions.create(**request)).choices[0]
        async with client.chat.completions.stream(**request) as events:
            return (await events.get_final_completion()).choices[0]

    first = await answer([user("Q")])
    (call,) = first.message.tool_calls
    assert (first.finish_reason, first.message.content, call.function.arguments) == (
        "tool_calls",
        "Grüße.",
        '{"x": "世界"}',
    )
    return (await answer([user("Q"), first.message, result({"id": call.id}, "FOUND")])).message.content


async def by_responses(client, stream, is_stored=False):
    async def answer(**request):
        request |= {"model": "solver", "instructions": "Solve.", "tools": [FLAT_LOOKUP]}
        if not stream:
            return await client.responses.create(**request)
        async with client.responses.stream(**request) as events:
            return await events.get_final_response()

    first = await answer(input="Q")
    call = first.output[-1]
    assert (first.output_text, call.arguments) == ("Grüße.", '{"x": "世界"}')
    found = {"type": "function_call_output", "call_id": call.call_id, "output": "FOUND"}
    if is_stored:
        return (await answer(input=[found], previous_response_id=first.id)).output_text
    return (await answer(input=[user("Q"), *first.output, found])).output_text


async def by_stored_responses(client, stream):
    return await by_responses(client, stream, is_stored=True)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("program", [by_chat, by_responses, by_stored_responses])
def test_the_official_client_holds_a_conversation_with_a_call(program, stream):
    async def workflow(problem, team):
        async with openai.AsyncOpenAI(base_url=team.base_url, api_key=team.api_key) as client:
            assert [model.id async for model in client.models.list()] == ["solver", "checker"]
            return await program(client, stream)

    episode = play_one(arena_for(workflow, script))
    assert episode.grade.correct
    assert len(rows_of(episode)) == 1


def test_a_response_names_the_format_that_was_asked_for():
    async def workflow(problem, team):
        body = {"model": "solver", "input": "Q", "text": {"format": {"type": "json_object"}}, "stream": True}
        return events_in(await post(team, body, "responses"))[-1]["response"]["text"]["format"]["type"]

    assert play_one(arena_for(workflow, script)).final.text == "json_object"


def test_a_role_is_found_by_the_model_and_then_by_its_match():
    roles = {"solver": {"policy": "a", "match": "^You solve"}, "checker": {"policy": "b", "match": "check"}}

    async def workflow(problem, team):
        errors = []
        asked = [
            ("x", "You solve."),
            ("x", "You check."),
            ("solver", "You check."),
            ("x", "Hi"),
            ("x", "You solve, check"),
        ]
        for model, system in asked:
            response = await post(
                team, {"model": model, "messages": [{"role": "system", "content": system}, user("Q")]}
            )
            errors += [] if response.is_success else [(response.status_code, response.json()["error"])]
        assert [(status, error["code"]) for status, error in errors] == [(404, "model_not_found")] * 2
        assert "fits no role. The roles are: solver (match: '^You solve'), checker" in errors[0][1]["message"]
        assert "fits several roles, solver and checker" in errors[1][1]["message"]
        return "7"

    episode = play_one(arena_for(workflow, script, roles=roles))
    assert [turn.role for turn in episode.turns] == ["solver", "checker", "solver"]
    assert episode.cost["refused_requests"] == 2


def test_a_key_opens_its_own_episode_and_only_while_that_lasts():
    teams, both_have_begun, first_has_ended = [], asyncio.Event(), asyncio.Event()

    async def workflow(problem, team):
        teams.append(team)
        address = {"url": team.base_url, "key": team.api_key}
        addresses.append(address)
        if len(teams) == 2:
            both_have_begun.set()
        await both_have_begun.wait()
        other = addresses[1 - addresses.index(address)]
        for key in (other["key"], "none", team.api_key[:-1]):
            response = await post(team, CHAT, key=key)
            assert (response.status_code, response.json()["error"]["code"]) == (401, "invalid_api_key")
        await ask(team, "solver", user("Q"))
        if team is teams[0]:
            first_has_ended.set()
        else:
            await first_has_ended.wait()
            async with openai.AsyncOpenAI(base_url=other["url"], api_key=other["key"]) as client:
                with pytest.raises(openai.AuthenticationError):
                    await client.chat.completions.create(**CHAT)
        return "7"

    addresses = []
    episodes = play(arena_for(workflow, script), samples=2)
    assert [(episode.failure, len(episode.turns)) for episode in episodes] == [(None, 1), (None, 1)]
    assert addresses[0]["url"].startswith("http://127.0.0.1:")


def with_tool(**function):
    return CHAT | {"tools": [{"type": "function", "function": LOOKUP["function"] | function}]}


def with_schema(schema):
    return CHAT | {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


BAD_REQUESTS = [
    ({"content": b"{"}, 400, "body: Invalid JSON"),
    ({"content": b"\xff\xfe"}, 400, "body: Invalid JSON"),
    ({"content": b"[" * 10**5}, 400, "body: Invalid JSON"),
    ({"content": b'{"model": "solver", "messages": [{"role": "user", "content": "\\ud800"}]}'}, 400, "Invalid JSON"),
    ({"content": b" " * (3 * MAX_REQUEST_BYTES)}, 413, "over the limit of 8,388,608 bytes"),
    ({"content": b"{}", "headers": {"content-type": "text/plain"}}, 415, "Send JSON"),
    ({"body": CHAT, "path": "embeddings"}, 404, "answers only POST /v1/chat/completions"),
    ({"body": CHAT | {"messages": []}}, 400, "at least one"),
    ({"body": CHAT | {"messages": [user("x" * 10**6)]}}, 400, "do not fit a role's prompt of 4000 tokens"),
    ({"body": CHAT | {"messages": [user("")] * 10**4}}, 400, "do not fit"),
    ({"body": CHAT | {"messages": [user(None)]}}, 400, "messages[0]: a user message needs `content`"),
    ({"body": CHAT | {"messages": [user([{"type": "image_url"}])]}}, 400, "text only"),
    ({"body": CHAT | {"messages": [{"role": "king", "content": ""}]}}, 400, "messages[0].role"),
    ({"body": CHAT | {"messages": [user("Q"), result(CALL, "B")]}}, 400, "answers no earlier call"),
    ({"body": CHAT | {"n": 2}}, 400, "n: not supported"),
    ({"body": CHAT | {"max_tokens": 0}}, 400, "max_tokens: "),
    ({"body": CHAT | {"tools": [{"type": "web_search"}]}}, 400, "only tools of the type function"),
    ({"body": CHAT | {"tools": [LOOKUP, LOOKUP]}}, 400, "the same name"),
    ({"body": CHAT | {"tool_choice": "required"}}, 400, "tool_choice: "),
    ({"body": with_tool(name="a b")}, 400, "tools[0]: A tool's schema needs a name"),
    ({"body": with_tool(parameters={"properties": 3})}, 400, "not a valid JSON Schema"),
    ({"body": with_schema({"type": "nothing"})}, 400, "response_format: it is not a valid JSON Schema"),
    ({"body": {"input": [{"type": "item_reference"}]}, "path": "responses"}, 400, "input[0]: "),
    ({"body": {"input": "Q", "previous_response_id": "resp_1"}, "path": "responses"}, 400, "No response 'resp_1'"),
]


def test_a_bad_request_gets_a_reason_and_costs_no_episode_anything():
    async def workflow(problem, team):
        if not begun:
            begun.append(team)
            for request, status, reason in BAD_REQUESTS:
                options = {"body": None, "headers": {"content-type": "application/json"}} | request
                response = await post(team, **options)
                assert response.status_code == status, reason
                assert reason in response.json()["error"]["message"]
        return (await ask(team, "solver", user("FOUND")))["content"]

    begun = []
    episodes = play(arena_for(workflow, script, max_turns=1), samples=2)
    assert [episode.failure for episode in episodes] == [None, None]
    assert [(len(episode.turns), episode.grade.correct) for episode in episodes] == [(1, True), (1, True)]


WORDS = "role content type text function name arguments id call_id output tool_calls tool_call_id parameters schema"
VALUES = "user assistant tool function text json_schema function_call function_call_output message required lookup"
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(VALUES.split()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS.split()), inner, max_size=4),
    max_leaves=8,
)


def places_in(value, path=()):
    yield path
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        yield from places_in(member, (*path, key))


def changed(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = changed(value[path[0]], path[1:], new)
    return copy


SHARED = {"model": "solver", "stop": ["x"], "stream_options": {"include_usage": True}}
FULL_CHAT = (
    with_schema({"type": "object"}) | SHARED | {"tools": [LOOKUP], "tool_choice": {"function": {"name": "lookup"}}}
)
FULL_CHAT["messages"] = [
    user([{"type": "text", "text": "Q"}]),
    {"role": "assistant", "tool_calls": [CALL]},
    result(CALL, ""),
]
ITEMS = [{"type": "function_call", "call_id": "1", **CALL["function"]}]
ITEMS += [{"type": "function_call_output", "call_id": "1", "output": "B"}]
FULL_RESPONSES = SHARED | {"input": ITEMS, "tools": [FLAT_LOOKUP], "text": {"format": {"type": "json_object"}}}


@settings(derandomize=True, deadline=None, max_examples=25)
@given(value=ANY_JSON)
def test_any_value_in_any_place_is_read_or_refused(value):
    for body, read in ((FULL_CHAT, ChatCompletions), (FULL_RESPONSES, lambda content: Responses(content, {}))):
        assert read(json.dumps(body).encode()).request.tools
        for path in places_in(body):
            try:
                messages = read(json.dumps(changed(body, path, value)).encode()).request.messages
            except Refusal as refusal:
                assert refusal.status == 400
            else:
                assert all(isinstance(message["content"], str) for message in messages)


def test_a_proxy_in_the_environment_is_not_sent_the_episodes_requests(monkeypatch):
    from tests.support import json_server

    proxied = []
    with json_server(lambda request: proxied.append(request.path) or 502) as url:
        monkeypatch.setattr(os, "environ", os.environ.copy() | {"http_proxy": url, "no_proxy": "", "NO_PROXY": ""})

        async def workflow(problem, team):
            return (await ask(team, "solver", user("FOUND")))["content"]

        assert play_one(arena_for(workflow, script, roles=ROLES)).grade.correct
    assert proxied == []
