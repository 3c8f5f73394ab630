"""Workflows that talk to their gateway, on a scripted sampler."""

import asyncio
import contextlib

import httpx

from tests.support import PROBLEM, scripted_arena, settings
from tests.tool_templates import tokenizer_for
from verl_arena.training.samples import to_samples

ROLES = {"solver": {"policy": "a"}, "checker": {"policy": "b"}}
PARAMETERS = {"type": "object", "properties": {"x": {"type": "string"}}, "required": ["x"]}
LOOKUP = {"type": "function", "function": {"name": "lookup", "description": "Finds.", "parameters": PARAMETERS}}


def arena_for(function, script, form="hermes", limit=4000, **arena):
    """With no `form`, the chat template knows nothing of tools."""
    arena = {"roles": ROLES, "workflow": {"name": "tests.support.first_role"}} | arena
    return scripted_arena(script, settings(limit, length=400, **arena), function, form and tokenizer_for(form))


def play(arena, samples=1, problem=PROBLEM):
    async def run():
        try:
            return await asyncio.wait_for(arena.train(problem, samples, 1), 120)
        finally:
            await arena.close()

    return asyncio.run(run())


def play_one(arena):
    (episode,) = play(arena)
    assert not episode.failure, episode.failure.message
    return episode


def user(text):
    return {"role": "user", "content": text}


def result(call, text):
    return {"role": "tool", "tool_call_id": call["id"], "content": text}


async def post(team, body, path="chat/completions", key=None, **options):
    headers = {"authorization": f"Bearer {key or team.api_key}", **options.pop("headers", {})}
    async with httpx.AsyncClient(verify=False, timeout=60) as client:
        return await client.post(f"{team.base_url}/{path}", json=body, headers=headers, **options)


async def ask(team, role, *messages, **fields):
    """Return the assistant's message."""
    response = await post(team, {"model": role, "messages": messages, **fields})
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]


def rows_of(episode, policy="a"):
    return to_samples([turn for turn in episode.training_turns() if turn.policy == policy], join=True)


def trained_ids(row):
    return [token for token, is_trained in zip(row.ids, row.mask, strict=True) if is_trained]


@contextlib.contextmanager
def held(arena):
    """Hold the sampler's answers. Gives the events that one has been asked for, and that lets them go."""
    generate, asked, released = arena.sampler.generate, asyncio.Event(), asyncio.Event()

    async def slowly(*request):
        asked.set()
        await released.wait()
        return await generate(*request)

    arena.sampler.generate = slowly
    yield asked, released
    released.set()
