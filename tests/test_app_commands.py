"""The subcommands on a program: `new --app`, `try`, `check`, `eval`, `credit`, `sft` and `serve --roles`."""

import asyncio
import json
import os
import re
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path

import openai
import pytest

from tests.e2e.runs import write_problems
from tests.gateway import LOOKUP, arena_for, play_one, result, user
from tests.support import add_checkpoint, open_config
from tests.test_gateway_turns import ODD_CALL, calling, look_up
from tests.test_serve import serving
from tests.tool_templates import written
from verl_arena import printable
from verl_arena.hydra_config.compose import compose
from verl_arena.samplers.scripted import Scripted
from verl_arena.storage.run_folder import RunFolder
from verl_arena.tools import samplers
from verl_arena.tools.chat_api import roles_app
from verl_arena.tools.main import main
from verl_arena.tools.warm_start.examples import from_run
from verl_arena.tools.warm_start.rows import IGNORED, row_of


@pytest.fixture
def shop(tiny, tmp_path, monkeypatch):
    """The arguments that name a new app, on the tiny model."""
    monkeypatch.chdir(tmp_path)
    main(["new", "shop", "--app"])
    problems = write_problems(tmp_path / "problems.jsonl", 4)
    small = [f"actor_rollout_ref.model.path={tiny}", f"data.train_files={problems}", "arena.data.held_out=2"]
    return ["+recipe=shop", "hardware=cpu", *small, "--config-dir", "shop"]


@pytest.fixture
def scripted(monkeypatch):
    """In place of the model, a solver that uses the calculator and a checker that only repeats. Gives the prompts."""
    prompts = []

    def script(policy, prompt, seed):
        prompts.append(prompt)
        if "You check" in prompt:
            return prompt.partition("Someone says: ")[2].partition("\n")[0] or "No idea."
        found = re.search(r"<result>\n(\d+)", prompt)
        return f"Answer: {found[1]}" if found else f"<calculate>{re.search(r'[0-9]+ [+] 1', prompt)[0]}</calculate>"

    monkeypatch.setattr(samplers, "embedded_sampler", lambda arena, *_: Scripted(script, arena.chat.tokenizer))
    return prompts


def test_a_new_app_passes_its_own_test(shop):
    runpy.run_path(str(Path("shop/test_shop.py").absolute()))["test_the_solver_earns_the_reward"]()


def test_try_shows_a_programs_calls_and_check_does_not_run_it(shop, scripted, capsys):
    main(["try", shop[0], "What is 4 + 1?", *shop[1:], "--answer", "5"])
    printed = capsys.readouterr().out
    assert 'call of calculate, returned to the caller:\n  | {"expression": "4 + 1"}' in printed
    assert "[the prompt and the tool call above, followed by]\n  | \n  | <result>\n  | 5\n" in printed
    assert "result    correct, score 1" in printed

    Path("shop/app.py").write_text("open('ran', 'w')")
    main(["check", *shop])
    assert "the workflow is an external command" in capsys.readouterr().out
    assert not Path("ran").exists()


def test_credit_gives_a_checker_that_only_repeats_nothing(shop, scripted, capsys):
    main(["credit", *shop, "--limit", "2", "--no-blame"])
    printed = capsys.readouterr().out
    assert re.search(r"solver +\+1\.000", printed)
    assert re.search(r"checker +\+0\.000", printed)


def test_evals_controls_mute_a_programs_agent_and_let_one_vote_under_its_own_system_prompt(shop, scripted):
    main(["eval", *shop, "--limit", "1", "--mute", "solver", "--vote", "solver", "--output", "out.json"])
    report = json.loads(Path("out.json").read_text())
    assert report["runs"][0]["results"][-1]["pass@1"]["mean"] == 1
    assert report["controls"][0]["result"]["pass@1"]["mean"] == 0
    system = "You solve word problems. Use the calculator."
    assert scripted[-1].startswith(f"<|system|>{system}<|end|><|user|>What is")


@pytest.mark.parametrize(
    ("form", "call"), [("hermes", written("hermes", "lookup", x="A")), (None, '<lookup>{"x": "A"}</lookup>')]
)
def test_sft_learns_a_programs_calls_and_answers_as_they_were_sampled(form, call, tmp_path):
    arena = arena_for(look_up, calling(call), form)
    episode = play_one(arena)
    RunFolder(tmp_path).write_episodes("train", 1, [episode])
    examples = list(from_run(tmp_path, arena.settings, Counter()))
    for example, turn in zip(examples, episode.turns, strict=True):
        row = asyncio.run(row_of(example, "a", arena))
        assert row["input_ids"] == turn.prompt_ids + turn.ids
        assert row["labels"] == [IGNORED] * len(turn.prompt_ids) + turn.ids


def test_served_roles_go_on_from_their_sampled_ids_and_take_the_requests_sampling():
    arena = arena_for(None, calling(ODD_CALL))
    with serving(arena, roles_app(arena, arena.settings.seating(0), None, 2**20)) as client:
        request = {"model": "checker", "tools": [LOOKUP], "temperature": 0.3}
        message = client.chat.completions.create(messages=[user("Q")], **request).choices[0].message
        history = [user("Q"), message, result({"id": message.tool_calls[0].id}, "FOUND")]
        chunks = client.chat.completions.create(messages=history, stream=True, **request)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "It is \\boxed{7}."
        assert client.responses.create(model="solver", input="FOUND").output_text == "It is \\boxed{7}."
        with pytest.raises(openai.NotFoundError, match="The roles are: solver, checker"):
            client.responses.create(model="gpt", input="Q")
    calls = arena.sampler.calls
    assert [(call["policy"], call["sampling"].temperature) for call in calls] == [("b", 0.3), ("b", 0.3), ("a", 0)]
    assert ODD_CALL in calls[1]["prompt"]


def test_the_same_program_on_the_served_roles_gives_the_answer_that_it_gives_in_the_run(shop, tiny, capsys):
    plan = open_config(compose([*shop[:-2], "data.max_response_length=12"], Path("shop")))
    add_checkpoint(plan, tiny, 1)
    main(["try", str(plan.run.path), "What is 4 + 1?"])
    in_the_run = capsys.readouterr().out

    command = [sys.executable, "-c", "from verl_arena.tools.main import main; main()", "serve", plan.run.path]
    with subprocess.Popen([*command, "--roles", "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"(http://127\.0\.0\.1:\d+/v1) as solver \(a\), checker \(b\)", server.stdout.readline())[1]
            env = os.environ | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"}
            answer = subprocess.check_output([sys.executable, "shop/app.py"], input=b"What is 4 + 1?", env=env).decode()
        finally:
            server.kill()
    assert answer.strip()
    assert f"answer    {printable(answer.strip())}\n" in in_the_run
