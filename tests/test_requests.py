"""Generations that share a call to the rollout server."""

import asyncio

import pytest

from verl_arena import ArenaError
from verl_arena.plugins.rollout.requests import SHORT_TOKENS, ServerSampler, ServesRequests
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


def ask(server, limit, count, policy="a"):
    async def together():
        sampler = ServerSampler(server)
        return await asyncio.gather(*(sampler.generate(policy, [1], Sampling(limit), seed) for seed in range(count)))

    return [completion.ids[0] for completion in asyncio.run(together())]


def test_short_answers_share_calls_and_each_caller_gets_its_own():
    assert ask(server := Echo(), SHORT_TOKENS, 300) == list(range(300))
    assert sorted(size for _, size in server.calls) == [44, 256]


def test_long_answers_go_alone_and_equal_prompts_to_one_server():
    assert ask(server := Echo(), SHORT_TOKENS + 1, 3) == [0, 1, 2]
    assert len(server.calls) == 3 and len(set(server.calls)) == 1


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
