"""Runs that depend on other processes: an MCP server called in a native format, workers that die, and a judge."""

import asyncio
import json
import uuid

import pytest

from tests.e2e.runs import ROOT, lines, relative_difference, start, steps, strays, tensors
from tests.e2e.teaching import taught
from tests.support import json_server, scripted_arena, settings
from tests.tensorboard_curve import curve
from tests.tool_templates import tokenizer_for, written
from verl_arena import Problem
from verl_arena.storage.run_folder import RunFolder

pytestmark = [pytest.mark.e2e, pytest.mark.services]


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    """A tiny model that has been taught to double a digit of its choice with the tool, and then to say ok."""
    folder, tokenizer = tmp_path_factory.mktemp("caller"), tokenizer_for("hermes")

    def script(policy, prompt, seed):
        return "ok<|end|>" if "<tool_response>" in prompt else written("hermes", "double", n=seed % 9 + 1)

    tools = {"own": {"command": ["python", str(ROOT / "tests/mcp_server.py"), str(folder / "log")], "only": ["double"]}}
    roles = {"solver": {"policy": "a", "tools": ["own"], "tool_format": "native"}}
    arena = scripted_arena(script, settings(1000, roles=roles, tools=tools, length=200), tokenizer=tokenizer)

    async def examples():
        groups = [await arena.train(Problem(f"What is {n} + 1?", "1", id=str(n)), 8, 1) for n in range(6)]
        await arena.close()
        return [episode.final for group in groups for episode in group]

    return taught(asyncio.run(examples()), tokenizer, folder, steps=240)


def run(folder, caller, problems, *more, faults="", check=True):
    mark = uuid.uuid4().hex
    options = ["+recipe=doubling", "hardware=cpu", f"actor_rollout_ref.model.path={caller}"]
    options += [f"data.train_files={problems}", "arena.data.held_out=2", "data.train_batch_size=2"]
    options += [
        "data.max_response_length=160",
        "actor_rollout_ref.rollout.top_p=1",
        "actor_rollout_ref.rollout.temperature=0.6",
        "trainer.total_training_steps=3",
    ]
    options += ["trainer.val_before_train=false", "trainer.save_freq=-1", "trainer.test_freq=-1"]
    # Ray's processes would otherwise write their titles over the environment.
    env = {"FAULTS": faults, "FAULT_MARK": mark, "SPT_NOENV": "1"}
    done = start(folder, *options, "+arena.tools.numbers.pass_env=[FAULT_MARK]", *more, env=env, check=check)
    assert strays(mark, 20) == []
    return done


@pytest.fixture(scope="module")
def interrupted(tmp_path_factory, caller, problems):
    """A run that takes three steps with no checkpoint due, and meets Ctrl-C in its fourth."""
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, run(folder, caller, problems, "trainer.total_training_steps=4", faults="Ctrl-C@4", check=False)


@pytest.fixture(scope="module")
def unbroken(interrupted):
    folder, done = interrupted
    assert "tools       numbers: double" in done.stdout, done
    return folder


def test_a_native_call_reaches_the_server_and_its_result_moves_the_policy(unbroken):
    turns = [episode["turns"][0] for episode in lines(unbroken / "run/episodes/train_000001.jsonl.gz")]
    calls = [call for turn in turns for call in turn.get("calls", ()) if call["valid"]]
    assert len(calls) > len(turns) / 4 and sum(turn["text"] == "ok" for turn in turns) > len(turns) / 4
    for call in calls:
        number = json.loads(call["argument"])["n"]
        assert call["result"] == str(2 * number) and f"double {number}" in (unbroken / "journal").read_text()
    for row in steps(unbroken / "run"):
        # The trainer finds the sampler's log-probs only if it sees the same ids, before the result and after it.
        assert row["policy/a/grad_norm"] > 0 and row["policy/a/logprob_gap"] < 1e-3


def test_a_run_outlives_its_sampler_and_its_worker_and_ends_as_if_unbroken(unbroken, tmp_path, caller, problems):
    more = [
        "arena.max_restarts=2",
        "trainer.resume_mode=disable",
        "trainer.save_freq=1",
        "trainer.logger=[tensorboard]",
    ]
    done = run(tmp_path, caller, problems, *more, faults="ray::EmbeddedServer@2 ray::WorkerDict@3")
    assert "The sampler died" in done.stderr and "A training worker died" in done.stderr
    assert "Restart 2 of 2" in done.stderr and "Traceback" not in done.stderr
    assert [row["step"] for row in steps(tmp_path / "run")] == [1, 2, 3]
    ours, theirs = (tensors(folder / "run", 3, "a") for folder in (tmp_path, unbroken))
    assert relative_difference(ours, theirs, "lora_B.weight") < 1e-4
    assert [step for step, _ in curve(tmp_path / "tensorboard_log", "policy/a/reward")] == [1, 2, 3]


def test_ctrl_c_saves_the_last_finished_step(interrupted):
    _, done = interrupted
    assert "Ctrl-C again stops at once" in done.stdout and "accelerator" not in done.stderr
    assert done.returncode == 130 and "resumes from global_step_3" in done.stderr


def test_a_judge_that_stays_down_is_waited_for_and_the_run_saves_before_it_stops(tmp_path, caller, problems):
    def judge(request):
        return (
            503
            if (tmp_path / "run/episodes/train_000001.jsonl.gz").exists()
            else {"choices": [{"message": {"content": "Yes"}}]}
        )

    (tmp_path / "tasks.jsonl").write_text(problems.read_text().replace('"answer"', '"rubric": "Is it ok?", "n"'))
    with json_server(judge) as url:
        more = ["arena.reward.name=rubric", f"+arena.reward.options.rubric={{url:'{url}',model:m}}"]
        more += ["arena.service_wait_minutes=0.15", "arena.reward.timeout=5", "arena.max_restarts=1"]
        done = run(tmp_path, caller, tmp_path / "tasks.jsonl", *more, check=False)
    assert f"note: waiting for {url}" in done.stdout
    assert done.returncode == 1 and "Gave up on" in done.stderr and "Restart" not in done.stderr
    assert [path.name for path in RunFolder(tmp_path / "run").checkpoints()] == ["global_step_1"]
