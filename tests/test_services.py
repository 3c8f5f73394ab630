"""Servers that are slow, down or particular, and the reward's trial before training."""

import asyncio
import time

import pytest

from tests.support import json_server, scripted_arena, settings, train
from tests.test_loop import Run, sometimes_right
from tests.test_preflight import config  # noqa: F401
from verl_arena import ArenaError, Problem
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.plugins.launch.trials import try_reward
from verl_arena.results.metrics import training_metrics
from verl_arena.samplers.endpoint import EndpointSampler
from verl_arena.types.sampling import Sampling, token_listener
from verl_arena.utils import retry

# ruff: noqa: F811
YES = {"choices": [{"message": {"content": "Yes"}}]}
TASK = Problem("Greet me.", ["Is it kind?"], id="p")


def judged(answer, timeout=600, **arena):
    with json_server(answer) as url:
        reward = {"name": "rubric", "options": {"rubric": {"url": url, "model": "m"}}, "timeout": timeout}
        (episode,) = train(scripted_arena(lambda *_: "Hello.", settings(reward=reward, **arena)), TASK)
    return episode


def test_a_judge_is_left_alone_for_as_long_as_it_asks_and_that_is_no_time_out(monkeypatch):
    monkeypatch.setattr(retry, "PAUSE_SECONDS", 0.01)
    replies = [(429, {"Retry-After": "2"}, "Slow down"), (200, {}, "<html>Sorry</html>"), {"error": {"code": 502}}, YES]
    times = []

    def answer(request):
        times.append(time.monotonic())
        return replies.pop(0)

    assert judged(answer, timeout=1).grade.score == 1
    assert 2 <= times[1] - times[0] < 4 and len(times) == 4


def test_pauses_grow_until_the_stated_time_is_up_and_a_refusal_is_not_waited_for(monkeypatch, capsys):
    monkeypatch.setattr(retry, "PAUSE_SECONDS", 0.1)
    monkeypatch.setattr(retry, "AT_THE_START", 0)
    with pytest.raises(ArenaError, match=r"after [456] attempts in 1 s \(arena.service_wait_minutes\): status 503"):
        judged(lambda request: 503, service_wait_minutes=1 / 60)
    assert capsys.readouterr().err.count("note: waiting for http://127.0.0.1") == 1
    with pytest.raises(ArenaError, match="failed: status 401"):
        judged(lambda request: 401)


def test_a_judge_that_hangs_costs_one_counted_time_out():
    start = time.monotonic()
    episode = judged(lambda request: time.sleep(5), timeout=0.5)
    assert time.monotonic() - start < 3 and episode.final.reward is None
    assert training_metrics([episode])["count/reward_timeouts"] == 1


def test_a_reasoning_model_can_judge(capsys):
    def answer(request):
        if "max_tokens" in request.json:
            return 400, {}, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'."
        if "temperature" in request.json:
            return 400, {}, "Unsupported value: 'temperature' must be 1."
        return YES if request.json["max_completion_tokens"] == 512 else 404

    assert judged(answer).grade.score == 1 and "m does not accept temperature" in capsys.readouterr().err


def test_a_server_samples_as_training_does_and_streams():
    bodies, heard = [], []

    def answer(request):
        bodies.append(request.json)
        events = ['{"choices": [{"token_ids": [5]}]}', '{"choices": [{"token_ids": [6], "finish_reason": "length"}]}']
        return 200, {}, "".join(f"data: {event}\n\n" for event in (*events, "[DONE]"))

    async def sample(url):
        token_listener.set(heard.append)
        return await EndpointSampler(url, {"a": "a"}, None).generate("a", [1], Sampling(2), 0)

    with json_server(answer) as url:
        completion = asyncio.run(sample(url))
    assert (heard, completion.ids, completion.truncated) == ([[5], [5, 6]], [5, 6], True)
    assert bodies[0].items() >= {"repetition_penalty": 1, "min_p": 0, "top_k": -1, "top_p": 1}.items()


@pytest.mark.parametrize("arena", [{}, {"off_policy_steps": 1}], ids=["plain", "overlapped"])
def test_a_run_that_has_to_stop_saves_first(tmp_path, arena):
    run = Run(tmp_path, arena=arena)

    def script(*arguments):
        if "play 4" in run.events:
            raise ArenaError("the judge is down")
        return sometimes_right(*arguments)

    run.episodes.arena.sampler.script = script
    with pytest.raises(ArenaError, match="the judge is down"):
        run.train()
    assert run.folder.checkpoints() == [run.folder.checkpoint(run.column("step")[-1])]


def test_half_an_update_is_never_saved_and_a_lost_validation_is_made_up_for(tmp_path):
    def fail(*unused):
        raise ArenaError("down")

    run = Run(tmp_path / "updating")
    run.learners["a"].finish_updates = lambda: fail() if "play 2" in run.events else {}
    with pytest.raises(ArenaError):
        run.train()
    assert run.folder.checkpoints() == []

    run = Run(tmp_path, val_every=4)
    run.episodes.validate = fail
    with pytest.raises(ArenaError):
        run.train()
    resumed = Run(tmp_path, val_every=4, resume_from=run.folder.checkpoint(4)).train()
    assert resumed.column("val/count/episodes")[-1] == 1 and not resumed.folder.owes_validation(4)


def test_faulty_golds_are_reported_with_their_rows_before_training(config, tmp_path):
    worked = "First we add them all up, " * 9 + "which gives 7."
    golds = ["7", r"\frac{1}{2", worked, *map(str, range(9))]
    (tmp_path / "own.csv").write_text("question,answer\n" + "".join(f'Q{n},"{gold}"\n' for n, gold in enumerate(golds)))
    header = prepare(config("data.train_files=own.csv")).header
    assert (
        "reward      tried on 12 rows: 10 of 12 ground truths are rewarded, and no empty answers are rewarded" in header
    )
    assert sorted(line.split(": ")[1] for line in header if "is not rewarded" in line) == [
        f"{tmp_path / 'own.csv'}, line {line}" for line in (3, 4)
    ]
    assert not any("reward " in line for line in prepare(config("arena.reward.check_rows=0")).header)

    (tmp_path / "own.jsonl").write_text('{"question": "Q", "answer": {"a": 1}}\n' * 9)
    with pytest.raises(ArenaError, match=r"own.jsonl, line \d: Reward function math.* is a dict"):
        prepare(config("data.train_files=own.jsonl", "arena.data.held_out=0", "data.train_batch_size=2"))


def contained(data_source, solution_str, ground_truth, extra_info=None):
    return float(solution_str.removeprefix("#### ") in ground_truth)


def after_hashes(data_source, solution_str, ground_truth, extra_info=None):
    return float(solution_str == f"#### {ground_truth}")


def test_a_users_function_is_tried_in_several_forms_and_may_not_pay_for_nothing():
    def lines(name):
        arena = scripted_arena(None, settings(custom_reward={"path": f"pkg://{__name__}", "name": name}))
        return try_reward(arena, [Problem("Q", "7", place="a.csv, line 2")])[1:]

    assert lines("after_hashes") == [
        "reward      tried on 1 rows: 1 of 1 ground truths are rewarded, and no empty answers are rewarded"
    ]
    assert lines("contained")[1:] == ["warning: a.csv, line 2: the ground truth '7' lets an empty answer earn a reward"]


def test_a_data_sets_own_solution_is_run_against_its_tests(bubblewrap):
    solution = {"solution": "def f():\n    return 1"}
    problems = [Problem("Q", [f"assert f() == {n}"], source="code", extra=solution, place=f"row {n}") for n in (1, 2)]
    _, _, warning = try_reward(scripted_arena(None, settings()), problems)
    assert warning.startswith("warning: row 2: ")
