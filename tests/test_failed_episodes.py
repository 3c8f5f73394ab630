"""Episodes that fail are left out, those that stall get the lowest score, and faults of the config stop the run."""

import asyncio
import itertools
import math
import sys
import time
from types import SimpleNamespace

import pytest

from tests.support import PROBLEM, json_server, scripted_arena, settings, train
from verl_arena import ArenaError, Grade, Tool
from verl_arena.errors import EpisodeError
from verl_arena.utils import time_limits

ROLES = {"solver": {"policy": "a"}, "critic": {"policy": "b"}}


def arena_of(workflow=None, script=lambda *_: "#### 7", **keys):
    keys.setdefault("roles", ROLES)
    return scripted_arena(script, settings(workflow={"name": "tests.support.first_role"}, **keys), workflow)


def roll_out(arena, samples=3):
    return asyncio.run(arena.train(PROBLEM, samples, 1))


def only_second(fault):
    """Return a workflow in whose second run `fault(team, turn)` has the last word."""
    runs = itertools.count()

    async def workflow(problem, team):
        is_second = next(runs) == 1
        turn = await team.solver.say()
        return await fault(team, turn) if is_second else turn

    return workflow


def failure_of_second(episodes):
    assert [[turn.reward for turn in episode.training_turns()] for episode in episodes] == [[1], [], [1]]
    assert [bool(episode.failure) for episode in episodes] == [False, True, False]
    return episodes[1].failure


async def raises(team, turn):
    return {}["lost"]


async def returns_none(team, turn):
    return None


async def exits(team, turn):
    sys.exit(3)


async def is_cancelled(team, turn):
    raise asyncio.CancelledError


async def pays_nan(team, turn):
    turn.pay(x=math.nan)
    return turn


async def lists_no_moves(team, turn):
    return await team.critic.say(choices=[])


async def hangs(team, turn):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        (raises, "KeyError at test_failed_episodes.py:", 'return {}["lost"]'),
        (returns_none, "what the workflow returned", "not NoneType"),
        (exits, "RuntimeError", "SystemExit(3)"),
        (is_cancelled, "RuntimeError", "cancelled"),
        (pays_nan, "a reward that is not finite", "'x': nan"),
        (lists_no_moves, "the choices given to say()", "one or more texts"),
    ],
)
def test_a_fault_in_one_run_of_the_workflow_costs_that_episode_alone(fault, kind, message):
    episodes = roll_out(arena_of(only_second(fault)))
    failure = failure_of_second(episodes)
    assert failure.kind.startswith(kind)
    assert message in failure.message
    assert [turn.text for turn in episodes[1].turns] == ["#### 7"]
    assert episodes[1].cost["generations"] == 1


def test_an_episode_that_hangs_is_left_out_with_the_line_at_which_it_waited():
    (episode,) = roll_out(arena_of(lambda problem, team: hangs(team, None), episode_timeout=0.1), samples=1)
    assert episode.failure.kind == "arena.episode_timeout"
    assert "await asyncio.Event().wait()" in episode.failure.message


def test_a_failed_episode_samples_no_more_behind_its_back():
    async def workflow(problem, team):
        async def straggle():
            await goes_on.wait()
            await team.critic.say()

        stragglers.append(asyncio.ensure_future(straggle()))
        raise KeyError

    async def scenario():
        await arena.train(PROBLEM, 1, 1)
        goes_on.set()
        await asyncio.wait(stragglers)

    arena, goes_on, stragglers = arena_of(workflow), asyncio.Event(), []
    asyncio.run(scenario())
    assert not arena.sampler.calls


def test_a_fault_in_the_config_still_stops_the_run():
    with pytest.raises(ArenaError, match="asks for the role 'editor'") as caught:
        roll_out(arena_of(only_second(lambda team, turn: team.editor.say())))
    assert not isinstance(caught.value, EpisodeError)


def score(solution_str, **unused):
    return {"raise": lambda: 1 / 0, "text": lambda: "good", "five": lambda: 5}.get(solution_str, lambda: 1)()


def graded(second):
    answers = iter(["right", second, "right"])
    return roll_out(arena_of(script=lambda *_: next(answers), custom_reward={"path": __file__, "name": "score"}))


def test_a_reward_function_that_fails_costs_one_episode_and_a_wrong_range_stops_the_run():
    assert "ZeroDivisionError" in failure_of_second(graded("raise")).message
    assert "not 'good'" in failure_of_second(graded("text")).message
    with pytest.raises(ArenaError, match=r"outside arena\.reward\.range"):
        graded("five")


@pytest.mark.parametrize("grade", [1.0, Grade(math.nan, False)])
def test_a_recipes_grade_that_is_nonsense_costs_one_episode(grade):
    async def hook(play, turn):
        return grade if play.sample == 1 else None

    arena = arena_of()
    arena.recipe.grade = hook
    assert failure_of_second(roll_out(arena)).kind == "what Recipe.grade returned"


async def picky(play):
    play.episode.final.pay(share=1 / (play.sample != 1))


def test_a_credit_rule_that_raises_costs_one_episode():
    episodes = roll_out(arena_of(credit={"name": f"{__name__}.picky"}))
    assert failure_of_second(episodes).kind.startswith("ZeroDivisionError")


def test_an_endpoint_that_refuses_one_prompt_costs_one_episode_and_one_that_is_down_stops_the_run():
    def asking(url):
        roles = {**ROLES, "critic": {"endpoint": {"url": url, "model": "m"}}}
        return arena_of(only_second(lambda team, turn: team.critic.say()), roles=roles, service_wait_minutes=0)

    too_long = '{"error": {"message": "This is over the maximum context length."}}'
    with json_server(lambda request: (400, {}, too_long)) as url:
        assert "maximum context length" in failure_of_second(roll_out(asking(url))).message
    with json_server(lambda request: 503) as url, pytest.raises(ArenaError, match="Gave up on"):
        roll_out(asking(url))


def test_a_tool_that_hangs_gives_the_model_an_error():
    async def stuck(query: str) -> str:
        await asyncio.Event().wait()

    answers = iter(["<stuck>x</stuck>", "#### 7"])
    arena = arena_of(
        lambda problem, team: team.solver.say(tools=[Tool(stuck, timeout=0.1)]), lambda *_: next(answers), length=200
    )
    (episode,) = train(arena)
    assert [call.result for call in episode.final.calls] == ["error: no answer within 0.1 s"]


@pytest.fixture
def skip_time(monkeypatch):
    """Return a function that moves the time limits' clock on at once, as a blocked event loop would see it."""
    skipped = []
    monkeypatch.setattr(time_limits, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + sum(skipped)))
    return skipped.append


def test_the_wait_for_the_sampler_does_not_count_against_an_episode(skip_time):
    async def queued(*args):
        left.append(clock_left())
        skip_time(10**6)
        left.append(clock_left())
        return await generate(*args)

    def clock_left():
        (clock,) = time_limits._clocks.get()
        return clock.left()

    arena, left = arena_of(), []
    generate, arena.sampler.generate = arena.sampler.generate, queued
    train(arena)
    assert left[0] == left[1] > 0


def test_a_blocked_event_loop_does_not_use_up_the_time_of_those_that_wait(skip_time, monkeypatch):
    async def healthy():
        skip_time(10**6)
        await asyncio.sleep(0.1)
        return "done"

    monkeypatch.setattr(time_limits, "_LOOKS", 10**6)
    assert asyncio.run(time_limits.limited(healthy(), 3600)) == "done"


async def stalls(team, turn):
    while True:
        (await team.solver.say("Again.")).pay(chatter=1)


@pytest.mark.parametrize(
    "keys",
    [{"max_turns": 3}, {"limit": 70, "roles": {"solver": {"policy": "a", "conversation": True}}}],
    ids=["turns", "prompt"],
)
def test_a_policy_that_stalls_gets_the_lowest_score_and_is_trained_on(keys):
    first, stalled, _ = train(arena_of(only_second(stalls), **keys), samples=3)
    assert (stalled.ending, stalled.rewards) == ("overlong", {"solver": 0})
    assert len(stalled.turns) > 1
    assert stalled.training_turns() == stalled.turns
    assert {(turn.group, turn.reward) for turn in stalled.turns} == {(first.final.group, 0)}


async def fines(play):
    play.episode.final.pay(fine=-2 - play.sample)


def test_stalling_is_no_way_out_of_a_rules_negative_rewards():
    episodes = train(arena_of(only_second(stalls), max_turns=2, credit={"name": f"{__name__}.fines"}), samples=3)
    assert [[turn.reward for turn in episode.turns] for episode in episodes] == [[-2], [-4, -4], [-4]]


def test_an_answer_for_a_client_has_the_time_limit_too():
    arena = arena_of(lambda problem, team: hangs(team, None), episode_timeout=0.1)
    with pytest.raises(EpisodeError, match=r"arena\.episode_timeout=0\.1"):
        asyncio.run(arena.answer(PROBLEM, arena.settings.seating(0), {}))
