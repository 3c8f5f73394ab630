"""What a client of an endpoint sends, where it sends it, and how it sorts the faults that come back."""

import asyncio
import pickle
import subprocess
import sys

import pytest

from tests.support import json_server
from verl_arena.errors import ArenaError, PromptRefused
from verl_arena.samplers.endpoint import ChatEndpoint, EndpointSampler
from verl_arena.settings.arena import EndpointSettings
from verl_arena.types.sampling import Sampling, token_listener
from verl_arena.utils import retry, secrets

YES = {"choices": [{"message": {"content": "Yes"}, "finish_reason": "stop"}]}


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(secrets, "_remembered", set())


def ask(url, api_key_env=None):
    async def once():
        endpoint = ChatEndpoint(EndpointSettings(url, "m", api_key_env), "judge")
        try:
            with retry.waiting(0):
                reply = await endpoint.reply([{"role": "user", "content": "Hi"}], Sampling(9), 0)
                return reply.text, reply.truncated
        finally:
            await endpoint.close()

    return asyncio.run(once())


def recording(requests, reply=YES):
    return json_server(lambda request: requests.append(request) or reply)


def test_the_package_is_loaded_only_for_an_endpoint():
    code = (
        "import sys, verl_arena.samplers.endpoint, verl_arena.rollout_workers.retrieval; print('openai' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        *((status, PromptRefused) for status in (400, 413, 422)),
        ({"choices": [{"message": {"content": ""}, "finish_reason": "content_filter"}]}, PromptRefused),
        *((status, ArenaError) for status in (401, 403, 404)),
        ({"hits": 1}, ArenaError),
        *((status, retry.ServiceDown) for status in (429, 503)),
    ],
)
def test_a_refused_prompt_differs_from_a_wrong_setting_and_from_a_server_that_is_down(reply, kind):
    requests = []
    with recording(requests, reply) as url, pytest.raises(ArenaError) as raised:
        ask(url)
    assert type(pickle.loads(pickle.dumps(raised.value))) is kind
    assert len(requests) == 1


@pytest.mark.parametrize("api_key_env", [None, "JUDGE_KEY"])
def test_the_environment_adds_nothing_to_a_request_and_cannot_divert_it(monkeypatch, api_key_env):
    named, others = [], []
    with recording(named) as url, recording(others) as other:
        for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
            monkeypatch.setenv(f"OPENAI_{name}", "ambient")
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: ambient\nAuthorization: Bearer ambient")
        for name in ("OPENAI_BASE_URL", "http_proxy", "all_proxy"):
            monkeypatch.setenv(name, other)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("JUDGE_KEY", "the-named-key")
        assert ask(url, api_key_env) == ("Yes", False)
    assert others == []
    assert "ambient" not in str(named[0].headers)
    assert named[0].headers["Authorization"] == ("Bearer the-named-key" if api_key_env else None)


def test_a_redirect_is_not_followed():
    others = []
    with recording(others) as other, recording([], (307, {"Location": other}, "")) as url:  # noqa: SIM117
        with pytest.raises(ArenaError, match="status 307"):
            ask(url)
    assert others == []


@pytest.mark.parametrize("status", [200, 400, 401, 503])
def test_a_key_that_the_server_repeats_is_masked(monkeypatch, status):
    monkeypatch.setenv("JUDGE_AUTH", "open-sesame")
    with recording([], (status, {}, '{"wrong": "open-sesame"}')) as url, pytest.raises(ArenaError) as raised:
        ask(f"{url}/v1?key=hunter-two", "JUDGE_AUTH")
    assert "open-sesame" not in str(raised.value)
    assert "hunter-two" not in str(raised.value)


@pytest.mark.parametrize("ending", ['data: {"error": {"message": "no memory"}}\n\n', "data: {\n\n", ""])
def test_a_stream_that_breaks_off_gives_no_answer(ending):
    async def sample(url):
        token_listener.set(lambda ids: None)
        return await EndpointSampler(url, {"a": "a"}, None).generate("a", [1], Sampling(2), 0)

    reply = (200, {}, 'data: {"choices": [{"token_ids": [5]}]}\n\n' + ending)
    with recording([], reply) as url, pytest.raises(ArenaError, match="The stream from"):
        asyncio.run(sample(url))


def test_no_request_is_logged_with_its_key(caplog):
    caplog.set_level("INFO")
    with recording([]) as url:
        assert ask(f"{url}?key=sesame-0123456789") == ("Yes", False)
    assert "sesame" not in caplog.text
