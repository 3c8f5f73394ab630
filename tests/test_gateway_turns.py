"""How a program's requests become turns and rows."""

import asyncio
import json

import pytest

from tests.gateway import LOOKUP, ROLES, arena_for, ask, held, play, play_one, post, result, rows_of, trained_ids, user
from tests.support import json_server
from tests.tool_templates import ALL_FORMS, written
from verl_arena import ArenaError, in_thread
from verl_arena.results.metrics import training_metrics
from verl_arena.rollout.gateway import session
from verl_arena.storage.episode_lines import read_episode, training_row

ODD_CALL = '<tool_call>{"arguments":{"x"  :"\\u0041"},   "name":"lookup"}</tool_call><|end|>'
"""No chat template would write it in this way."""


def calling(call):
    return lambda policy, prompt, seed: "It is \\boxed{7}.<|end|>" if "FOUND" in prompt else call


def by_seed(policy, prompt, seed):
    return f"{seed}<|end|>"


async def look_up(problem, team, edit=lambda message: message):
    message = await ask(team, "solver", user("Q"), tools=[LOOKUP])
    (call,) = message["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"x": "A"}
    answer = await ask(team, "solver", user("Q"), edit(message), result(call, "FOUND <|end|>"), tools=[LOOKUP])
    return answer["content"]


@pytest.mark.parametrize("form", [*ALL_FORMS, "unknown", None])
def test_a_conversation_with_a_call_is_one_row_of_the_sampled_ids(form):
    is_native = form in ALL_FORMS
    call = written(form, "lookup", x="A") if is_native else "<lookup>A</lookup>"
    prose = "" if form == "harmony" else "Let me see. "
    arena = arena_for(look_up, calling(prose + call), form)
    episode = play_one(arena)
    first, second = episode.turns
    assert first.text == prose.strip()
    assert episode.grade.correct and episode.final is second

    (row,) = rows_of(episode)
    encode = arena.sampler.tokenizer.encode
    assert trained_ids(row) == encode(prose + call) + encode("It is \\boxed{7}.<|end|>")
    assert [*row.prompt_ids, *row.ids] == [*arena.sampler.calls[1]["ids"], *second.ids]
    assert "Finds." in arena.sampler.calls[0]["prompt"]
    assert "<|end|>" in arena.chat.decode(row.ids), "a result's text has become a control token"


def reserialised(message):
    (call,) = message["tool_calls"]
    function = call["function"] | {"arguments": '{ "x": "A" }'}
    return {"role": "assistant", "name": "agent", "content": "", "tool_calls": [call | {"function": function}]}


def test_history_that_a_framework_has_written_anew_still_maps_to_the_sampled_ids():
    arena = arena_for(lambda problem, team: look_up(problem, team, reserialised), calling(ODD_CALL))
    assert len(rows_of(play_one(arena))) == 1
    assert ODD_CALL in arena.sampler.calls[1]["prompt"]


def test_edited_history_starts_a_new_row_and_no_sampled_token_is_dropped():
    arena = arena_for(lambda problem, team: look_up(problem, team, lambda m: m | {"content": "Hm."}), calling(ODD_CALL))
    first, second = rows_of(play_one(arena))
    assert arena.sampler.tokenizer.decode(trained_ids(first)) == ODD_CALL
    assert 'Hm.<tool_call>{"name": "lookup", "arguments": {"x": "A"}}' in arena.sampler.calls[1]["prompt"]
    assert not second.mask[: -len("It is \\boxed{7}.") - 1].any()


def test_results_in_another_order_and_under_new_ids_continue_the_row():
    async def workflow(problem, team):
        message = await ask(team, "solver", user("Q"), tools=[LOOKUP])
        calls = [call | {"id": f"own{place}"} for place, call in enumerate(message["tool_calls"])]
        history = [
            message | {"tool_calls": calls},
            result(calls[1], "FOUND 2"),
            result(calls[0], "FOUND 1"),
            user("So?"),
        ]
        return (await ask(team, "solver", user("Q"), *history, tools=[LOOKUP]))["content"]

    arena = arena_for(workflow, calling(ODD_CALL.removesuffix("<|end|>") + ODD_CALL))
    assert len(rows_of(play_one(arena))) == 1
    prompt = arena.sampler.calls[1]["prompt"]
    assert prompt.index("FOUND 1") < prompt.index("FOUND 2") < prompt.index("<|user|>So?")


def test_reasoning_and_a_stop_string_are_hidden_from_the_program_and_kept_in_the_row():
    async def workflow(problem, team):
        message = await ask(team, "solver", user("Q"), stop=["END"])
        assert message["content"] == "Act "
        return (await ask(team, "solver", user("Q"), message, user("FOUND")))["content"]

    arena = arena_for(workflow, calling("<think>hm</think>\nAct END"))
    assert len(rows_of(play_one(arena))) == 1
    assert arena.sampler.calls[0]["sampling"].stop == ("END",)
    assert "<think>hm</think>\nAct END<|end|>" in arena.sampler.calls[1]["prompt"]


def interleaving(order):
    """One role holds three conversations of two turns each, of which two begin alike."""

    async def workflow(problem, team):
        histories = [[user("one")], [user("two")], [user("two")]]
        for index in order:
            histories[index] += [await ask(team, "solver", *histories[index]), user("more")]
        return "7"

    return workflow


def test_interleaved_conversations_are_a_row_each_whatever_their_order_of_arrival():
    episodes = [play_one(arena_for(interleaving(order), by_seed)) for order in ([0, 1, 2] * 2, [1, 2, 2, 0, 1, 0])]
    rows = [[(row.prompt_ids, row.ids) for row in rows_of(episode)] for episode in episodes]
    assert len(rows[0]) == 3
    assert rows[0] == rows[1]
    assert len({turn.text for turn in episodes[0].turns}) == 6


def test_an_episode_is_stored_and_read_back_whole():
    episode = play_one(arena_for(interleaving([0, 1, 2] * 2), by_seed))
    calls = play_one(arena_for(look_up, calling(ODD_CALL)))
    for stored in (episode, calls):
        again = read_episode(json.loads(json.dumps(training_row(stored))))
        assert again.to_json() == stored.to_json()
        assert [row.ids for row in rows_of(again)] == [row.ids for row in rows_of(stored)]
    assert [turn.get("continues") for turn in episode.to_json()["turns"]] == [None, None, None, 0, 1, 2]
    assert read_episode(episode.to_json()).final.text == "7"
    assert read_episode(calls.to_json()).turns[1].tools == [LOOKUP]


def test_a_retry_that_says_so_gets_the_recorded_answer_and_a_vote_gets_new_ones():
    async def workflow(problem, team):
        body = {"model": "solver", "messages": [user("Q")]}
        counts = ["0", "1", "2", "0"]
        replies = [await post(team, body, headers={"x-stainless-retry-count": count}) for count in counts]
        return " ".join(reply.json()["choices"][0]["message"]["content"] for reply in replies)

    episode = play_one(arena_for(workflow, by_seed))
    first, second = (turn.text for turn in episode.training_turns())
    assert first != second
    assert episode.final.text.split() == [first, first, first, second]


async def leave(team, arena, asked):
    """Ask, and hang up before the answer. Returns once the gateway has seen that."""
    asking = asyncio.ensure_future(ask(team, "solver", user("Q")))
    await asked.wait()
    asking.cancel()
    ((_, backend),) = arena.gateway.server._episodes.values()
    ((exchange,),) = backend._exchanges.values()
    while exchange.waiting:
        await asyncio.sleep(0.005)
    return exchange.task


@pytest.mark.parametrize("retries", [True, False])
def test_an_answer_whose_client_left_goes_to_its_retry_or_is_not_trained_on(retries):
    async def workflow(problem, team):
        with held(arena) as (asked, _):
            sampling = await leave(team, arena, asked)
        await sampling
        return (await ask(team, "solver", user("Q" if retries else "Other")))["content"]

    arena = arena_for(workflow, by_seed)
    episode = play_one(arena)
    assert len(arena.sampler.calls) == (1 if retries else 2)
    assert episode.training_turns() == [episode.final]
    assert episode.cost.get("unseen_turns", 0) == (0 if retries else 1)


def test_the_runs_sampling_holds_and_a_request_can_only_shorten_its_limit(capsys):
    async def workflow(problem, team):
        for limit in (5, 10**6):
            await ask(team, "solver", user("Q"), temperature=0, top_p=0.1, presence_penalty=1, max_tokens=limit)
        return "7"

    arena = arena_for(workflow, by_seed)
    play_one(arena)
    samplings = [call["sampling"] for call in arena.sampler.calls]
    assert [(own.temperature, own.top_p, own.max_tokens) for own in samplings] == [(0.6, 1.0, 5), (0.6, 1.0, 400)]
    assert (
        capsys.readouterr().err.count("sets temperature, top_p, presence_penalty, but the run's sampling settings") == 1
    )


@pytest.mark.parametrize(
    "call",
    [
        '<tool_call>{"name": "lookup", "arguments": {"x": </tool_call>',
        '<tool_call>{"name": "other", "arguments": {}}</tool_call>',
        '<tool_call>{"name": "lookup", "arguments": [1]}</tool_call>',
        '<tool_call>{"name": "lookup", "arguments": {"x": NaN}}</tool_call>',
    ],
)
def test_a_faulty_call_comes_back_as_text_and_is_counted(call):
    async def workflow(problem, team):
        message = await ask(team, "solver", user("Q"), tools=[LOOKUP])
        assert "tool_calls" not in message
        return message["content"]

    episode = play_one(arena_for(workflow, calling(call)))
    assert episode.final.text == call
    assert training_metrics([episode])["count/invalid_tool_calls"] == 1


def test_call_ids_follow_the_seed_and_the_request_limits_the_calls():
    async def workflow(problem, team):
        limits = ({}, {"parallel_tool_calls": False}, {"tool_choice": "none"})
        messages = [await ask(team, "solver", user("Q"), tools=[LOOKUP], **limit) for limit in limits]
        return json.dumps([[call["id"] for call in message.get("tool_calls", ())] for message in messages])

    def ids():
        arena = arena_for(workflow, calling(ODD_CALL.removesuffix("<|end|>") + ODD_CALL))
        return [json.loads(episode.final.text) for episode in play(arena, samples=2)]

    first, second = ids()
    assert [len(calls) for calls in first] == [2, 1, 0]
    assert len({*sum(first, []), *sum(second, [])}) == 6
    assert [first, second] == ids()


@pytest.mark.parametrize(("said", "score"), [('{"x": "\\\\boxed{7}"}', 1), ('{"y": 7}', 0), ("seven", 0)])
def test_a_schema_is_in_the_prompt_and_a_crash_on_missing_it_is_the_policys_doing(said, score):
    schema = {"type": "json_schema", "json_schema": {"name": "out", "schema": LOOKUP["function"]["parameters"]}}

    async def workflow(problem, team):
        system = {"role": "developer", "content": "Be brief."}
        return json.loads((await ask(team, "solver", system, user("Q"), response_format=schema))["content"])["x"]

    arena = arena_for(workflow, calling(said))
    episode = play_one(arena)
    assert arena.sampler.calls[0]["prompt"].startswith("<|system|>Be brief.\n\nGive your final answer as JSON")
    assert '"required": ["x"]' in arena.sampler.calls[0]["prompt"]
    assert [turn.reward for turn in episode.training_turns()] == [score]
    assert training_metrics([episode])["count/missed_formats"] == 1 - score


def test_a_program_that_never_stops_asking_is_ended_and_gets_the_lowest_score():
    async def workflow(problem, team):
        while True:
            await post(team, {"model": "solver", "messages": [user("Q")]})

    episode = play_one(arena_for(workflow, by_seed, max_turns=3))
    assert episode.ending == "overlong"
    assert [turn.reward for turn in episode.training_turns()] == [0, 0, 0]


@pytest.mark.parametrize("recovers", [True, False])
def test_a_prompt_that_is_too_long_is_never_cut(recovers):
    async def workflow(problem, team):
        draft = await ask(team, "solver", user("Q"))
        response = await post(team, {"model": "checker", "messages": [user(problem.text + draft["content"] * 3)]})
        assert response.json()["error"]["code"] == "context_length_exceeded"
        return "\\boxed{7}" if recovers else response.raise_for_status()

    episode = play_one(arena_for(workflow, lambda *_: "long " * 20, limit=200))
    assert (episode.ending, episode.grade.score) == ((None, 1) if recovers else ("overlong", 0))


def test_a_samplers_failure_stops_the_run_whatever_the_program_makes_of_it():
    def script(policy, prompt, seed):
        raise ArenaError("The sampler is gone.")

    async def workflow(problem, team):
        await post(team, {"model": "solver", "messages": [user("Q")]})
        return "7"

    with pytest.raises(ArenaError, match="The sampler is gone"):
        play(arena_for(workflow, script))


def test_a_blocking_client_works_in_a_thread_and_is_named_as_the_fault_outside_one(monkeypatch):
    import openai

    def program(team):
        with openai.OpenAI(base_url=team.base_url, api_key=team.api_key) as client:
            return client.responses.create(model="solver", input="Q").output_text

    async def blocking(problem, team):
        return program(team)

    assert play_one(arena_for(lambda problem, team: in_thread(lambda: program(team)), by_seed)).final.role == "solver"
    monkeypatch.setattr(session, "BLOCKED_SECONDS", 0.05)
    with pytest.raises(ArenaError, match="without an `await`.*in_thread"):
        play(arena_for(blocking, by_seed), samples=3)


def test_text_from_a_workflow_that_asked_nobody_fails_the_episode():
    async def workflow(problem, team):
        return "7"

    (episode,) = play(arena_for(workflow, by_seed))
    assert "must send its requests to team.base_url" in episode.failure.message


def test_frozen_and_endpoint_roles_answer_a_program_and_are_not_trained():
    received = []

    def server(request):
        received.append(request.json)
        call = {"id": "theirs", "type": "function", "function": {"name": "lookup", "arguments": '{"x": "A"}'}}
        message = {"content": None, "tool_calls": [call], "reasoning_content": "hm"}
        return {"choices": [{"message": {"content": "\\boxed{7}"} if len(received) > 1 else message}]}

    async def workflow(problem, team):
        await ask(team, "checker", user("Q"))
        await ask(team, "frozen", user("Q"))
        return await look_up(problem, team)

    with json_server(server) as url:
        roles = ROLES | {"solver": {"endpoint": {"url": url, "model": "m"}}, "frozen": {"policy": "base"}}
        episode = play_one(arena_for(workflow, by_seed, roles=roles))
    assert episode.grade.correct
    assert [turn.role for turn in episode.training_turns()] == ["checker"]
    assert received[1]["tools"] == [LOOKUP]
    assert received[1]["messages"][1]["reasoning_content"] == "hm"
    assert received[1]["messages"][2]["tool_call_id"] == "theirs"


@pytest.mark.parametrize("keeps_conversation", [False, True])
def test_say_hands_calls_back_and_takes_their_results(keeps_conversation):
    async def workflow(problem, team):
        messages = [user([{"type": "text", "text": "Q"}])]
        turn = await team.solver.say(messages, tools=[LOOKUP], run_tools=False)
        assert turn.message["content"] is None
        history = [] if keeps_conversation else [*messages, turn.message]
        return await team.solver.say([*history, result(turn.tool_calls[0], "FOUND")], tools=[LOOKUP], run_tools=False)

    roles = {"solver": {"policy": "a", "conversation": keeps_conversation}}
    episode = play_one(arena_for(workflow, calling(ODD_CALL), roles=roles))
    assert episode.grade.correct
    assert len(rows_of(episode)) == 1


@pytest.mark.parametrize(
    ("form", "shown"),
    [
        ("hermes", '{"name": "lookup", "arguments": {"x": "<|end|>"}}</tool_call>\n<tool_response>B</tool_response>\n'),
        (None, '<lookup>{"x": "<|end|>"}</lookup>\n<result>\nB\n</result>\nIt is B.'),
    ],
)
def test_anothers_calls_in_the_history_are_shown_as_text(form, shown):
    call = {"id": "1", "function": {"name": "lookup", "arguments": '{"x": "<|end|>"}'}}
    history = [user("Q"), {"role": "assistant", "content": None, "tool_calls": [call]}, result(call, "B")]

    async def workflow(problem, team):
        return await team.checker.say([*history, {"role": "assistant", "content": "It is B."}, user("Right?")])

    arena = arena_for(workflow, by_seed, form)
    assert shown in arena.chat.decode(play_one(arena).final.prompt_ids)
