"""Reward functions written for plain verl, here; and ours, in plain verl."""

import asyncio
import json
import math
import time

import numpy
import pytest

from tests.support import scripted_arena, settings, train
from verl_arena import ArenaError, Problem
from verl_arena.arena import BUILT_IN_REWARDS
from verl_arena.data import read_problems
from verl_arena.results.metrics import training_metrics, validation_metrics
from verl_arena.rollout.grading import Grader
from verl_arena.rollout.reward_function import RewardFunction


def echo(data_source, solution_str, ground_truth, extra_info=None):
    return ground_truth


async def slow_echo(data_source, solution_str, ground_truth, extra_info, scale=1):
    await asyncio.sleep(0)
    return {"score": ground_truth * scale, "turns": extra_info["num_turns"]}


def report_gold(data_source, solution_str, ground_truth, extra_info=None):
    return {"score": 1, "gold": ground_truth}


def hang(**arguments):
    time.sleep(3)


def grade(name, gold, reward=None, **custom):
    own = settings(custom_reward={"path": f"pkg://{__name__}", "name": name, **custom}, reward=reward or {})
    grader = Grader(own, BUILT_IN_REWARDS)
    return asyncio.run(grader.grade(Problem("?", gold, id="p"), "text"))


@pytest.mark.parametrize(
    ("result", "score", "correct"),
    [
        (-1, 0.0, False),
        (numpy.float32(0.5), 0.75, False),
        (1.0, 1.0, True),
        ({"score": 0, "acc": numpy.True_}, 0.5, True),
        ({"score": 1, "acc": 0}, 1.0, False),
        (None, None, False),
        ({"score": math.nan}, None, False),
    ],
)
def test_scores_are_rescaled_and_correctness_is_acc_or_the_top(result, score, correct):
    verdict = grade("echo", result, {"range": [-1, 1]})
    assert (verdict.score, verdict.correct) == (score, correct)


def test_an_async_function_gets_its_reward_kwargs_and_verls_extra_info():
    verdict = grade("slow_echo", 0.25, reward_kwargs={"scale": 2})
    assert (verdict.score, verdict.details) == (0.5, {"turns": 2})


@pytest.mark.parametrize(
    ("name", "gold", "message"),
    [
        ("echo", -1, r"outside arena.reward.range=\[0.0, 1.0\]"),
        ("echo", math.inf, "must return a number"),
        ("echo", "1", "must return a number"),
        ("echo", {"acc": 1}, "must return a number"),
        ("slow_echo", None, "(?s)slow_echo, on problem p.*test_grading.py.*TypeError"),
        ("hang", 1, "arena.reward.timeout=0.2"),
    ],
)
def test_a_faulty_function_is_named(name, gold, message):
    with pytest.raises(ArenaError, match=message):
        grade(name, gold, {"timeout": 0.2})


def test_an_unscored_episode_is_counted_and_never_a_silent_zero():
    arena = scripted_arena(lambda *_: "x", settings(custom_reward={"name": "echo", "path": f"pkg://{__name__}"}))
    episodes = [train(arena, Problem("?", gold))[0] for gold in (0.0, 0.5, None)]
    assert [episode.final.reward for episode in episodes] == [0.0, 0.5, None]
    metrics = training_metrics(episodes)
    assert (metrics["policy/a/reward"], metrics["count/unscored_episodes"]) == (0.25, 1)


def test_golds_of_every_kind_reach_the_function_intact(tmp_path):
    golds = ["025", 27.0, ["Paris"], {"inputs": ["1"], "outputs": ["2"]}]
    path = tmp_path / "mixed.jsonl"
    path.write_text("".join(json.dumps({"question": f"q{n}", "answer": gold}) + "\n" for n, gold in enumerate(golds)))
    custom = {"name": "report_gold", "path": f"pkg://{__name__}"}
    arena = scripted_arena(lambda *_: "x", settings(custom_reward=custom))
    received = [train(arena, problem)[0].grade.details["gold"] for problem in read_problems(str(path))]
    assert repr(received) == repr(golds)


def test_rows_pick_their_reward_by_source_and_each_detail_is_averaged_over_its_own_rows():
    reward = {
        "by_source": {"mine": {"path": f"pkg://{__name__}", "name": "echo", "range": [0, 10]}},
        "options": {"code": {"unsafe_no_sandbox": True}},
    }
    arena = scripted_arena(lambda *_: "```python\nprint(input())\n```\n\\boxed{7}", settings(reward=reward))
    problems = [
        Problem("?", "7", source="gsm8k"),
        Problem("?", "8", source="gsm8k"),
        Problem("?", {"inputs": ["1", "2"], "outputs": ["1", "3"]}, source="code"),
        Problem("?", 10, source="mine"),
    ]
    metrics = validation_metrics([train(arena, problem)[0] for problem in problems])
    assert [metrics[f"val/source/{name}/acc"] for name in ("gsm8k", "code", "mine")] == [0.5, 0, 1]
    assert (metrics["val/acc"], metrics["val/source/code/passed"]) == (0.5, 0.5)
    assert "val/source/gsm8k/passed" not in metrics


@pytest.mark.parametrize(
    ("name", "answer", "gold", "kwargs"),
    [
        ("math", "\\boxed{\\frac12}", "0.5", {}),
        ("code", "```python\nprint(2)\n```", '{"inputs": [""], "outputs": ["2"]}', {"unsafe_no_sandbox": True}),
    ],
)
def test_ours_work_through_plain_verls_loader(name, answer, gold, kwargs):
    from omegaconf import OmegaConf
    from verl.trainer.ppo.reward import get_custom_reward_fn

    spec = {"path": f"pkg://verl_arena.reward_fns.{name}", "name": "compute_score", "reward_kwargs": kwargs}
    function = get_custom_reward_fn(OmegaConf.create({"reward": {"custom_reward_function": spec}}))
    assert function(data_source="x", solution_str=answer, ground_truth=gold, extra_info={})["score"] == 1


def test_a_reward_functions_error_does_not_show_a_key():
    def unreachable(**_):
        raise OSError("no reply from /grade?api_key=" + "q7" * 8)

    with pytest.raises(ArenaError, match=r"no reply from /grade\?api_key=\*\*\*") as raised:
        asyncio.run(RewardFunction(unreachable, "mine").grade(Problem("2+2?", "4"), "4"))
    assert "q7q7" not in str(raised.value)
