"""`arena.workflow.command`."""

import asyncio
import signal
import subprocess
import sys
import uuid

import pytest

from tests import programs
from tests.e2e.runs import ROOT, strays
from tests.gateway import arena_for, play, play_one, rows_of
from tests.support import PROBLEM
from tests.timing import within
from verl_arena import ArenaError, Problem

ASK = """ask() { python3 -I -S -c '
import json, os, sys, urllib.request as web
body = json.dumps({"model": "solver", "messages": [{"role": "user", "content": sys.stdin.read()}]}).encode()
headers = {"Content-Type": "application/json", "Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
reply = web.urlopen(web.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers))
print(json.load(reply)["choices"][0]["message"]["content"])'; }
""".replace("python3", sys.executable)
ESCAPING = "sleep 999 & (setsid sleep 999 >/dev/null 2>&1 &); "
"""One child keeps the output open, and the other leaves the session and its parent."""


def shell(text, arena=None, **options):
    workflow = {"command": ["sh", "-c", ASK + text], **options}
    return arena_for(None, lambda *_: "\\boxed{7}<|end|>", workflow=workflow, **arena or {})


@pytest.fixture
def mark(monkeypatch):
    """Every process that the test starts has it in its environment."""
    monkeypatch.setenv("FAULT_MARK", mark := uuid.uuid4().hex)
    return mark


@pytest.mark.parametrize(
    ("program", "turns"),
    [
        ("on_openai", ["solver", "solver", "checker", "checker"]),
        ("on_agents_sdk", ["solver", "solver", "checker"]),
        ("on_langgraph", ["solver", "solver", "checker"]),
    ],
)
def test_an_unedited_program_gives_each_agent_its_turns(program, turns):
    arena = arena_for(None, programs.script, roles=programs.ROLES, workflow={"command": programs.command(program)})
    episode = play_one(arena)
    assert [turn.role for turn in episode.turns] == turns
    assert len(arena.sampler.calls) == len(turns)
    assert len(rows_of(episode, "a")) == 1
    assert sorted(episode.final.text.split()) == sorted(turn.text for turn in episode.turns[2:])


def test_the_problem_comes_on_stdin_as_text_and_its_answer_does_not(tmp_path, mark):
    context = ({"role": "system", "content": "Work modulo 9."},)
    problem = Problem(f"$(touch {tmp_path}/run) 世界?", answer="31337", context=context)
    arena = shell(f"{ESCAPING} ask; env >{tmp_path}/env")
    (episode,) = play(arena, problem=problem)
    assert episode.final.messages[0]["content"] == f"Work modulo 9.\n\n{problem.text}"
    assert episode.final.text == "\\boxed{7}"
    assert [path.name for path in tmp_path.iterdir()] == ["env"]
    assert "31337" not in (tmp_path / "env").read_text()
    assert "OPENAI_AGENTS_DISABLE_TRACING=1" in (tmp_path / "env").read_text()
    assert strays(mark, 0) == []


@pytest.mark.parametrize(
    ("text", "options", "kind", "reason"),
    [
        ("ask; exit 3", {}, "the command's exit status 3", "exited with status 3"),
        ("kill -9 $$", {}, "the command's exit status 137", "exited with status 137"),
        ("yes", {"max_output_bytes": 1000}, "arena.workflow.max_output_bytes", "printed more than"),
        ("yes >&2", {"timeout": 3}, "arena.workflow.timeout", "did not end within"),
        ("trap '' TERM; sleep 999", {"timeout": 3}, "arena.workflow.timeout", "did not end within"),
    ],
)
def test_a_command_that_fails_costs_one_episode_and_leaves_its_stderr_and_no_process(text, options, kind, reason, mark):
    (episode,) = play(shell(f"yes | head -c 200000 >&2; echo last words >&2; {ESCAPING} {text}", **options))
    assert episode.failure.kind == kind
    assert reason in episode.failure.message
    assert episode.failure.message.endswith("y" if text == "yes >&2" else "last words")
    assert len(episode.failure.message) < 17_000
    assert strays(mark, 0) == []


def test_a_command_that_asks_without_end_is_ended_and_trained_on(mark):
    episode = play_one(shell("while true; do echo Q | ask; done", {"max_turns": 2}))
    assert (episode.ending, len(episode.training_turns())) == ("overlong", 2)
    assert strays(mark, 0) == []


def test_no_more_than_max_parallel_run_at_once(tmp_path):
    episodes = play(shell(f"mkdir {tmp_path}/lock || exit 1; ask; rmdir {tmp_path}/lock", max_parallel=1), samples=4)
    assert [episode.failure for episode in episodes] == [None] * 4


def test_closing_the_arena_ends_the_commands_that_run_or_wait(tmp_path, mark):
    arena = shell(f"{ESCAPING} touch {tmp_path}/begun; sleep 999", max_parallel=1)

    async def interrupt():
        playing = asyncio.ensure_future(arena.train(PROBLEM, 2, 1))
        assert await asyncio.to_thread(within, 60, (tmp_path / "begun").exists)
        await arena.close()
        assert strays(mark, 0) == []
        assert all(episode.failure for episode in await asyncio.wait_for(playing, 60))

    asyncio.run(interrupt())


def test_a_worker_that_is_killed_takes_its_commands_with_it(tmp_path, mark):
    text = f"{ESCAPING} touch {tmp_path}/begun; sleep 999"
    code = f"from tests.test_command_workflow import play, shell; play(shell({text!r}))"
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT) as worker:
        assert within(200, lambda: (tmp_path / "begun").exists() or worker.poll() is not None)
        assert worker.poll() is None
        worker.send_signal(signal.SIGKILL)
    assert strays(mark, 30) == []


async def replaying(play):
    await play.replay()


@pytest.mark.parametrize(
    ("arena", "named"),
    [
        ({"credit": {"name": "shapley"}}, "arena.credit.name=shapley"),
        ({"credit": {"blame": {"judge": {"rollouts": 4}}}}, "arena.credit.blame.judge"),
        ({"branching": "best"}, "arena.branching"),
        ({"credit": {"name": "tests.test_command_workflow.replaying"}}, "A credit rule's replay"),
    ],
)
def test_a_command_is_run_again_only_if_it_is_replayable(arena, named):
    with pytest.raises(ArenaError, match=f"^{named} runs the program again.*arena.workflow.replayable=true"):
        play(shell("ask", arena))
    assert play(shell("ask", arena, replayable=True))[0].grade.correct


def test_a_crash_on_a_silent_role_is_said_to_be_a_replays():
    arena = shell('test -n "$(ask)"', {"credit": {"name": "leave_one_out"}}, replayable=True)
    (episode,) = play(arena)
    assert episode.failure.kind == "the command's exit status 1 in a replay"
    assert "without solver (see arena.roles.NAME.baseline) failed.\nThe command exited" in episode.failure.message


@pytest.mark.parametrize(
    ("workflow", "roles", "message"),
    [
        ({"command": ["no-such-program"]}, {}, "'no-such-program' is not an executable program"),
        ({"command": ["python", "missing.py"]}, {}, "no such file: missing.py"),
        ({"command": "python app.py"}, {}, "arena.workflow.command: "),
        ({"command": []}, {}, "arena.workflow.command: "),
        ({"command": ["sh"], "timout": 1}, {}, "Did you mean 'timeout'"),
        ({"command": ["sh"], "name": "f"}, {}, "both a command and a function"),
        ({"command": ["sh"]}, {"conversation": True}, "arena.roles.solver.conversation cannot apply"),
    ],
)
def test_a_wrong_config_is_refused_before_anything_runs(workflow, roles, message):
    with pytest.raises(ArenaError, match=message):
        arena_for(None, None, workflow=workflow, roles={"solver": {"policy": "a", **roles}})
