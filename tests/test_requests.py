"""Generations that share a call to the rollout server."""

import asyncio
from collections import Counter

import pytest

from verl_arena import ArenaError, Problem
from verl_arena.arena import Arena
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.settings import settings_of
from verl_arena.plugins.rollout.requests import SHORT_PROMPT, SHORT_TOKENS, ServerSampler, ServesRequests
from verl_arena.tools.byte_tokens import byte_tokenizer
from verl_arena.types.sampling import Completion, Sampling


class Echo(ServesRequests):
    """As verl's client and a server together. It answers with the seed."""

    def __init__(self):
        self.calls = []

    async def generate(self, request_id, requests, **unused):
        self.calls.append((request_id, len(requests)))
        return await super().generate(requests)

    async def complete(self, request):
        if request.policy != "a":
            raise ArenaError("no such policy")
        return Completion([request.seed], [0.0], truncated=False)


def ask(server, limit, count, policy="a", prompt=(1,)):
    async def together():
        sampler = ServerSampler(server)
        return await asyncio.gather(*(sampler.generate(policy, prompt, Sampling(limit), seed) for seed in range(count)))

    return [completion.ids[0] for completion in asyncio.run(together())]


def test_short_answers_share_calls_and_each_caller_gets_its_own():
    assert ask(server := Echo(), SHORT_TOKENS, 300) == list(range(300))
    assert sorted(size for _, size in server.calls) == [44, 256]


def test_long_answers_and_long_prompts_go_alone():
    assert ask(server := Echo(), SHORT_TOKENS + 1, 3) == [0, 1, 2]
    assert ask(server, 1, 2, prompt=[1] * (SHORT_PROMPT + 1)) == [0, 1]
    assert [size for _, size in server.calls] == [1] * 5


async def twice_then_another(problem, team):
    first = await team.solver.say()
    await team.solver.say(f"You said {first.text}. Go on.")
    return await team.critic.say()


def test_a_role_keeps_its_server_through_an_episode_and_equal_openings_are_spread():
    roles = ["+arena.roles.solver.policy=a", "+arena.roles.critic.policy=a"]
    workflow = f"arena.workflow.name={__name__}.twice_then_another"
    arena = Arena(
        settings_of(compose(["+arena=base", "hardware=cpu", "data.max_response_length=99", workflow, *roles])),
        byte_tokenizer(),
    )
    arena.sampler = ServerSampler(server := Echo())
    server.complete = lambda request: asyncio.sleep(0, Completion([40], [0.0], truncated=False))
    asyncio.run(arena.train(Problem("2 + 2?", "4"), 4, 1))
    requests_by_id = Counter(request_id for request_id, _ in server.calls)
    assert sorted(requests_by_id.values()) == [1] * 4 + [2] * 4


def test_an_error_reaches_the_callers():
    with pytest.raises(ArenaError, match="no such policy"):
        ask(Echo(), 1, 2, policy="nobody")


def test_a_caller_that_gives_up_leaves_the_others_their_answers():
    async def one_cancelled():
        sampler = ServerSampler(Echo())
        first, second = (asyncio.ensure_future(sampler.generate("a", [1], Sampling(1), seed)) for seed in (1, 2))
        await asyncio.sleep(0)
        first.cancel()
        return await second

    assert asyncio.run(one_cancelled()).ids == [2]
