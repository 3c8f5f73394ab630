"""What endpoints, tools and MCP servers send arrives whole, and without credentials."""

import asyncio
import json
import traceback

import pytest
from verl.tools.schemas import ToolResponse

from tests.support import json_server, scripted_arena, settings, train
from tests.test_tool_calls import SCHEMA, SERVER, configured, convert, results
from tests.test_tools import Tally, user_of
from tests.tool_templates import tokenizer_for
from verl_arena import ArenaError
from verl_arena.rollout_workers.retrieval.client import RetrieverClient
from verl_arena.samplers import endpoint
from verl_arena.text.chat import Chat
from verl_arena.types.sampling import Sampling
from verl_arena.utils import secrets

URL = "https://shop.example/items?q=tea&api_key=hunter-two"
MASKED_URL = "https://shop.example/items?q=tea&api_key=***"


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(secrets, "_remembered", set())
    monkeypatch.setattr(endpoint, "_renamed_for", {})


def on_endpoint(answer, path="", api_key_env=None, samples=1, **role):
    with json_server(answer) as url:
        roles = {"solver": {"endpoint": {"url": url + path, "model": "m", "api_key_env": api_key_env}, **role}}
        own = settings(roles=roles, tools={"mine": {"name": "tests.test_tool_calls.convert"}})
        return train(scripted_arena(None, own), samples=samples)[0]


def reply(finish_reason="stop", **message):
    return {"choices": [{"message": message, "finish_reason": finish_reason}]}


@pytest.mark.parametrize("server", ["silent", "stop_reason", "matched_stop", "ignoring", "refusing"])
@pytest.mark.parametrize(
    ("whole", "kept"),
    [("<answer>7</answer> or 8. END", "<answer>7</answer>"), ("7 END</answer>", "7 END"), ("<answer>7", "<answer>7")],
)
def test_an_endpoints_answer_ends_with_its_stop_string_as_a_local_one_does(server, whole, kept):
    requests = []

    def answer(request):
        requests.append(request.json)
        stops = [] if server == "ignoring" else request.json.get("stop", [])
        if stops and server == "refusing":
            return 400, {}, "Unsupported parameter: 'stop'."
        met = min((stop for stop in stops if stop in whole), key=whole.index, default=None)
        body = reply(content=whole.partition(met)[0] if met else whole)
        if server in ("stop_reason", "matched_stop"):
            body["choices"][0][server] = met
        return body

    assert on_endpoint(answer, stop=["</answer>", "END"]).final.text == kept
    assert len(requests) == (1 if server in ("stop_reason", "matched_stop") else 2)


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ({"content": [{"type": "text", "text": "#### "}, {"type": "text", "text": "7"}]}, "#### 7"),
        ({"content": [{"type": "thinking", "thinking": [{"text": "8?"}]}, {"type": "text", "text": "7"}]}, "7"),
        ({"content": [{"type": "image_url", "image_url": {}}]}, "[image_url, which cannot be shown]"),
        ({"content": None, "refusal": "I will not."}, "I will not."),
        ({"content": "half \ud83d"}, "half \\ud83d"),
    ],
)
def test_an_endpoints_content_is_read_as_text(message, text):
    assert on_endpoint(lambda request: reply(**message)).final.text == text


CALL = {"id": "c1", "type": "function", "function": {"name": convert.__name__, "arguments": '{"value": 7}'}}


@pytest.mark.parametrize(
    "thought",
    [
        {"content": None, "reasoning_content": "I need the tool."},
        {"content": "Wait.", "reasoning": "Hm.", "reasoning_details": [{"signature": "abc"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
    ],
)
def test_reasoning_before_a_call_goes_back_with_its_result(thought):
    requests = []

    def answer(request):
        requests.append(request.json)
        return reply(content="#### 7") if len(requests) > 1 else reply("tool_calls", **thought, tool_calls=[CALL])

    on_endpoint(answer, tools=["mine"])
    assert requests[1]["messages"][-2] == {"role": "assistant", **thought, "tool_calls": [CALL]}


def test_a_call_that_the_token_limit_cut_off_is_not_made():
    cut = {**CALL, "function": {"name": "convert", "arguments": ""}}
    turn = on_endpoint(lambda request: reply("length", tool_calls=[cut]), tools=["mine"]).final
    assert turn.calls == []
    assert turn.truncated


def test_an_answer_that_broke_off_is_not_graded():
    with pytest.raises(ArenaError, match="failed"):
        on_endpoint(lambda request: reply("error", content="#### 7"))


def test_the_query_of_an_endpoints_url_stays_at_its_end():
    episode = on_endpoint(lambda request: reply(content=request.path), "/v1/?api-version=2")
    assert episode.final.text == "/v1/chat/completions?api-version=2"


def test_a_server_that_gives_only_text_keeps_control_tokens_and_the_stop_string():
    chat = Chat(tokenizer_for("gemma"))

    def answer(request):
        marker = "" if request.json.get("skip_special_tokens", True) else "<channel|>"
        return {"choices": [{"text": f"Hm.{marker}<a>7", "matched_stop": "</a>", "finish_reason": "stop"}]}

    with json_server(answer) as url:
        sampler = endpoint.EndpointSampler(url, {"a": "a"}, lambda policy: chat)
        completion = asyncio.run(sampler.generate("a", [1], Sampling(9, stop=("</a>",)), 0))
    assert completion.ids == chat.tokenizer.encode("Hm.<channel|><a>7</a>")


def test_an_mcp_result_is_whole_and_neither_it_nor_the_servers_log_holds_a_credential(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("MORE_TOOLS", "a-plain-setting")
    monkeypatch.setenv("SHOP_AUTH", "open-sesame")
    entry = {"command": ["python", SERVER, str(tmp_path / "journal")], "pass_env": ["MORE_TOOLS", "SHOP_AUTH"]}
    calls = [f"<{name}></{name}>" for name in ("forecast", "towns", "settings", "fetch")]
    assert results(configured([*calls, "done"], mine=entry)) == [
        'Mild.\n[map](file:///map.txt)\n{"degrees": [18, 21], "town": "Köln"}',
        "Lima\nCusco",
        "a-plain-setting ***",
        "error: 401 for https://shop.example/items?api_key=***",
    ]
    assert "items?api_key=***" in capfd.readouterr().err


def episode_with(tool):
    arena = user_of([tool], [f"<{tool.__name__}>tea</{tool.__name__}>", "done"])
    (episode,) = train(arena)
    return episode, arena.sampler.calls[-1]["prompt"]


def raising(query):
    raise OSError(f"401 for {URL}")


def returning(query):
    return f"Request failed: {URL}"


def returning_json(query):
    return {"error": URL}


@pytest.mark.parametrize("tool", [raising, returning, returning_json])
def test_a_tools_error_is_masked_in_the_prompt_and_the_log(tool):
    episode, prompt = episode_with(tool)
    assert MASKED_URL in prompt
    assert "hunter-two" not in prompt + json.dumps(episode.to_json())


def test_an_ordinary_result_loses_only_known_credentials(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "tok-12345678")

    def read(query):
        return "Call it with ?api_key=YOURS and password=None. Ours: tok-12345678 \udcff"

    episode, _ = episode_with(read)
    assert episode.final.calls[0].result == "Call it with ?api_key=YOURS and password=None. Ours: *** \\udcff"


def whole_report(action):
    """Return all that a traceback shows of the ArenaError that an action raises."""
    with pytest.raises(ArenaError) as caught:
        action()
    return "".join(traceback.format_exception(caught.value))


def test_a_tool_that_stops_the_run_names_no_credential():
    def stopping(query):
        try:
            raising(query)
        except OSError as error:
            raise ArenaError(f"The shop is down: {error}") from error

    report = whole_report(lambda: episode_with(stopping))
    assert MASKED_URL in report
    assert "hunter-two" not in report


@pytest.mark.parametrize("method", ["create", "release"])
def test_verls_tool_that_cannot_start_or_end_names_no_credential(method):
    async def fail(*arguments):
        raising("")

    tool = Tally()
    setattr(tool, method, fail)
    report = whole_report(lambda: train(user_of([tool], ["<tally>2</tally>", "done"])))
    assert MASKED_URL in report
    assert "hunter-two" not in report


class Painter(Tally):
    def __init__(self, config, schema):
        super().__init__()
        self.config = config

    async def execute(self, instance_id, parameters, **kwargs):
        self.totals[instance_id] = 0
        return (
            ToolResponse(text=f"{self.config['sort_key']} for {self.config['shop']['api_key']}.", image=["picture"]),
            0.0,
            {},
        )


def test_a_key_in_a_tools_config_is_masked_and_its_image_is_mentioned():
    config = {"shop": {"api_key": "open-sesame"}, "sort_key": "Painted"}
    entry = {"name": f"{__name__}.Painter", "config": config, "schema": SCHEMA}
    arena = configured(['<scale>{"by": 2}</scale>', "done"], mine=entry)
    assert results(arena) == ["Painted for ***.\n[image, which cannot be shown]"]


def test_an_endpoint_that_repeats_its_key_does_not_get_it_into_an_error_or_an_answer(monkeypatch):
    monkeypatch.setenv("SHOP", "open-sesame")

    def key_of(request):
        return request.headers["Authorization"].split()[1]

    def refusing(request):
        return 401, {}, f"{key_of(request)} is wrong"

    assert "*** is wrong" in whole_report(lambda: on_endpoint(refusing, api_key_env="SHOP"))
    assert on_endpoint(lambda request: reply(content=key_of(request)), api_key_env="SHOP").final.text == "***"


def test_a_retrievers_error_names_no_credential():
    with json_server(lambda request: (403, {}, "hunter-two has expired")) as url:
        client = RetrieverClient(url + URL.partition("items")[2])
        report = whole_report(lambda: asyncio.run(client.search("tea")))
    assert "/retrieve?q=tea&api_key=***" in report
    assert "hunter-two" not in report
