"""`verl-arena serve`, through the official client."""

import asyncio
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import openai
import pytest
import uvicorn

from tests.e2e.runs import write_problems
from tests.support import add_checkpoint, open_config, scripted_arena, settings
from tests.timing import within
from verl_arena.hydra_config.compose import compose
from verl_arena.models.settings import ModelSettings
from verl_arena.samplers.embedded import EmbeddedSampler
from verl_arena.tools.chat_api import chat_app
from verl_arena.types.sampling import Completion, token_listener

HELLO = [{"role": "user", "content": "What is 3 + 4?"}]


@pytest.fixture(scope="module")
def client(tiny, tmp_path_factory):
    """Agon's cascade with random adapters, on the embedded sampler."""
    folder = tmp_path_factory.mktemp("serve")
    inputs = [f"actor_rollout_ref.model.path={tiny}", f"data.train_files={write_problems(folder / 'p.jsonl', 20)}"]
    plan = open_config(
        compose(["+recipe=agon", "hardware=cpu", *inputs, f"trainer.default_local_dir={folder / 'run'}"])
    )
    add_checkpoint(plan, tiny, 1)
    command = [sys.executable, "-c", "from verl_arena.tools.main import main; main()", "serve", plan.run.path]
    options = ["--port", "0", "--api-key", "key", "--max-request-bytes", "4000"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/v1", server.stdout.readline())[0]
            yield openai.OpenAI(base_url=url, api_key="key", max_retries=0)
        finally:
            server.kill()


def test_a_stream_holds_the_same_answer_and_usage(client):
    request = {"model": "agon-demo", "messages": HELLO, "temperature": 1, "seed": 5, "max_tokens": 9}
    whole = client.chat.completions.create(**request)
    *chunks, last = client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole.choices[0].message.content != ""
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason == "length"
    assert last.usage == whole.usage and whole.usage.completion_tokens == 2 * 9


def test_concurrent_requests_get_what_they_would_alone(client):
    def ask(seed, model="agon-demo"):
        done = client.chat.completions.create(model=model, messages=HELLO, temperature=1, seed=seed, max_tokens=8)
        return done.choices[0].message.content

    with ThreadPoolExecutor(12) as pool:
        together = list(pool.map(ask, range(12)))
    assert together == list(map(ask, range(12))) and len(set(together)) == 12
    assert [model.id for model in client.models.list()] == ["agon-demo", "agon-demo:a-b", "agon-demo:b-a"]
    assert ask(0, "agon-demo:a-b") == together[0] != ask(0, "agon-demo:b-a")


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"extra_headers": {"Authorization": "Bearer other"}}, 401, "API key"),
        ({"messages": [{"role": "user", "content": "x" * 5000}]}, 413, "4,000 bytes"),
        ({"messages": [{"role": "user", "content": "x" * 1000}]}, 400, "512 tokens"),
        ({"messages": [{"role": "user", "content": "x" * 1000}], "stream": True}, 400, "512 tokens"),
        ({"messages": [{"role": "assistant", "content": "x"}]}, 400, "the user's"),
        ({"n": 2}, 400, "n: "),
        ({"logprobs": True}, 400, "logprobs: not supported"),
        ({"response_format": {"type": "json_object"}}, 400, "response_format: not supported"),
        ({"frequency_penalty": 1}, 400, "frequency_penalty: not supported"),
        ({"temperature": -1}, 400, "temperature"),
        ({"extra_headers": {"Content-Type": "text/plain"}}, 415, "JSON"),
    ],
)
def test_a_bad_request_is_refused_with_the_reason(client, change, status, message):
    with pytest.raises(openai.APIStatusError, match=message) as refusal:
        client.chat.completions.create(**{"model": "any", "messages": HELLO, **change})
    assert refusal.value.status_code == status


def test_odd_but_lawful_requests_are_answered_and_harm_no_other(client):
    def ask(**more):
        request = {"model": "any", "messages": HELLO, "temperature": 1, "seed": 1, "max_tokens": 8} | more
        return client.chat.completions.create(**request).choices[0].message.content

    odd = [{"top_p": 1e-50}, {"extra_headers": {"Authorization": "bearer key"}}, {"logprobs": False, "user": "me"}]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda more: ask(**more), odd)) == [ask(temperature=0), ask(), ask()]


@contextmanager
def serving(arena, app=None):
    app = app or chat_app(arena, {"m": {"solver": "a"}}, None, 2**20)
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield openai.OpenAI(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}/v1", api_key="-", max_retries=0)
        finally:
            server.should_exit = True
            thread.join()


@pytest.mark.parametrize(("own", "system"), [({}, "Be kind."), ({"system": "Solve."}, "Solve.\n\nBe kind.")])
@pytest.mark.parametrize("sender", ["system", "developer"])
def test_history_reaches_the_role_and_reasoning_does_not_reach_the_client(own, system, sender):
    arena = scripted_arena(lambda *_: "<think>hm</think> one. two.", settings(roles={"solver": {"policy": "a"} | own}))
    history = [
        {"role": sender, "content": "Be kind."},
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
    ]
    with serving(arena) as client:
        done = client.chat.completions.create(model="m", messages=history, stop=".")
    assert done.choices[0].message.content == "one"
    assert arena.sampler.calls[0]["prompt"] == f"<|system|>{system}<|end|><|user|>Hi<|end|><|assistant|>"


def test_a_late_failure_ends_the_stream_and_a_client_that_leaves_ends_the_workflow():
    ended = []

    async def slow(problem, team):
        try:
            await asyncio.sleep(float(problem.text))
        finally:
            ended.append(problem.text)
        raise LookupError("secret path")

    with serving(scripted_arena(None, settings(), slow)) as client:
        with pytest.raises(openai.APIError, match="^The workflow failed"):
            list(client.chat.completions.create(model="m", messages=[{"role": "user", "content": "1.5"}], stream=True))
        with pytest.raises(httpx.ReadTimeout):
            httpx.post(
                f"{client.base_url}chat/completions", json={"messages": [HELLO[0] | {"content": "60"}]}, timeout=1
            )
        assert within(20, lambda: "60" in ended)
        assert ended == ["1.5", "60"]


def test_a_marked_turn_streams_as_it_is_sampled_without_its_reasoning_or_a_stop():
    arena = scripted_arena(None, settings())
    ids = arena.sampler.tokenizer.encode("<think>hm</think> Grüße, 世界 EN END more")
    seen = threading.Event()

    async def generate(policy, prompt_ids, sampling, seed):
        for length in range(1, len(ids) + 1):
            token_listener.get()(ids[:length])
            await asyncio.sleep(0.005)
        assert await asyncio.to_thread(seen.wait, 20), "nothing was sent before the turn's end"
        return Completion(ids, [], truncated=False)

    arena.sampler.generate = generate
    pieces = []
    with serving(arena) as client:
        for chunk in client.chat.completions.create(model="m", messages=HELLO, stream=True, stop="END"):
            pieces.append(chunk.choices[0].delta.content or "")
            if "界" in pieces[-1]:
                seen.set()
    assert "".join(pieces) == "Grüße, 世界 EN " and len(pieces) > 6


@pytest.mark.parametrize("stream", [False, True])
def test_clients_that_leave_stop_their_generations_and_a_huge_prompt_is_not_read_whole(tiny, stream):
    arena = scripted_arena(None, settings(length=100_000))
    arena.sampler = sampler = EmbeddedSampler(ModelSettings(str(tiny)), memory=2**40)
    sampler.answer_as("a")
    sampler._writer._ends = set()
    request = {"messages": HELLO, "temperature": 1, "stream": stream}

    async def leave(url):
        async with httpx.AsyncClient() as visitor:
            visits = [asyncio.ensure_future(visitor.post(url, json=request, timeout=None)) for _ in range(70)]
            while len(sampler._batch.rows) + len(sampler._waiting) < 70:
                await asyncio.sleep(0.05)
            for visit in visits:
                visit.cancel()
            await asyncio.wait(visits)

    with serving(arena) as client:
        asyncio.run(asyncio.wait_for(leave(f"{client.base_url}chat/completions"), 60))
        assert client.chat.completions.create(model="m", messages=HELLO, max_tokens=2, timeout=10).usage
        assert within(10, lambda: not sampler._busy)

        encode, lengths = arena.chat.tokenizer.encode, []
        arena.chat.tokenizer.encode = lambda text, **options: lengths.append(len(text)) or encode(text, **options)
        with pytest.raises(openai.BadRequestError, match="do not fit"):
            client.chat.completions.create(
                model="m", messages=[{"role": "user", "content": "x" * 10**6}], stream=stream
            )
        assert 0 < sum(lengths) < 10**4
