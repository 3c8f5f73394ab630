"""Unedited programs on the openai client, the Agents SDK and LangGraph, through verl."""

import pytest
import torch

from tests.e2e import outside
from tests.e2e.runs import lines, start, steps, tensors, train_in_one_start
from tests.programs import PROGRAMS
from tests.tool_templates import tokenizer_for
from verl_arena.storage.episode_lines import read_episode
from verl_arena.text.chat import Chat

pytestmark = [pytest.mark.e2e, pytest.mark.programs]


@pytest.fixture(scope="module")
def overrides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    return outside.overrides(outside.caller(folder / "model"), folder)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, overrides):
    lengths = {name: f"trainer.total_training_steps={2 if name == 'on_openai' else 1}" for name in PROGRAMS}
    arms = {name: ["outside", *outside.running(name), lengths[name]] for name in PROGRAMS}
    return train_in_one_start(tmp_path_factory.mktemp("study"), overrides, arms, "train/score")[0]


@pytest.mark.parametrize("program", PROGRAMS)
def test_each_agent_learns_and_the_solvers_conversation_is_one_row(runs, program):
    chat, row_tokens = Chat(tokenizer_for("hermes")), 0
    for logged in outside.check_step(runs[program], 1):
        solvers = [turn for turn in logged["turns"] if turn["role"] == "solver"]
        assert ["continues" in turn for turn in solvers] == [False] + [True] * (len(solvers) - 1)
        last = read_episode(logged).turns[len(solvers) - 1]
        row_tokens += len(chat.encode(last.messages, tools=last.tools)) + last.tokens
    # The template writes a call as the model was taught to, but for a stray token. A second row would add hundreds.
    assert steps(runs[program])[0]["policy/a/row_tokens"] == pytest.approx(row_tokens, abs=100)


def test_the_agents_sdk_hands_over(runs):
    episodes = lines(runs["on_agents_sdk"] / "episodes/train_000001.jsonl.gz")
    handoffs = [turn for episode in episodes for turn in episode["turns"] if turn["role"] == "checker"]
    assert len(handoffs) >= 2
    assert handoffs[0]["messages"][-2]["tool_calls"][0]["function"]["name"] == "transfer_to_checker"


def test_the_request_whose_response_was_lost_is_sampled_and_trained_once(runs):
    for episode in lines(runs["on_openai"] / "episodes/train_000001.jsonl.gz"):
        assert [len(turn["messages"]) for turn in episode["turns"] if "continues" not in turn] == [2, 2, 2]
        assert episode["cost"]["generations"] == len(episode["turns"])


def test_a_program_with_concurrent_requests_resumes_as_if_unbroken(runs, overrides, tmp_path):
    unbroken = runs["on_openai"]
    resuming = ["trainer.resume_mode=resume_path", f"trainer.resume_from_path={unbroken / 'global_step_1'}"]
    options = [*overrides, *outside.running("on_openai"), *resuming, "trainer.total_training_steps=2"]
    start(tmp_path, "+recipe=outside", *options)
    outside.check_step(tmp_path / "run", 2)
    for policy in "ab":
        torch.testing.assert_close(
            tensors(tmp_path / "run", 2, policy), tensors(unbroken, 2, policy), rtol=0, atol=1e-5
        )


def test_the_page_shows_a_programs_turns_calls_and_group(runs, browser):
    episodes = lines(runs["on_agents_sdk"] / "episodes/train_000001.jsonl.gz")
    browser.report(runs["on_agents_sdk"])
    browser.choose(role="checker")
    assert len(browser.texts("article")) == sum("checker" in episode["rewards"] for episode in episodes)
    assert any(call.startswith("transfer_to_checker(") for call in browser.texts(".call"))

    browser.press("a.group")
    size = sum(episode["problem"] == episodes[0]["problem"] for episode in episodes)
    assert len(browser.texts(".column")) == size
    assert "solver advantage" in browser.texts("article th")
    browser.check_clean()
