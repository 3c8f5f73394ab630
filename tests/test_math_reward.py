import asyncio
import importlib.util
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.timing import assert_linear, within
from verl_arena.errors import ArenaError
from verl_arena.reward_fns import math as math_reward
from verl_arena.reward_fns.answers import pool as math_pool
from verl_arena.reward_fns.answers.find import find_answers
from verl_arena.reward_fns.answers.values import number

ENDLESS = "9^{9^{9^9}}"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def grade(response, gold):
    return math_reward.compute_score("test", response, gold)


def boxed(answer):
    return rf"So we get $\boxed{{{answer}}}$."


def worker_ids():
    return {worker.process.pid for worker in math_pool._pool.workers}


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def ends_soon(pid):
    return within(5, lambda: not running(pid))


@pytest.fixture(scope="module", autouse=True)
def one_worker():
    """With one worker, checks queue behind one another."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(math_pool, "SIZE", 1)
        patch.setattr(math_pool, "_pool", math_pool._Pool())
        yield
        math_pool.close()


@pytest.mark.parametrize(
    ("response", "pred", "well_formed"),
    [
        (r"\boxed{\frac{1}{\sqrt{2}}}", r"\frac{1}{\sqrt{2}}", 1),
        (r"\fbox{7}", "7", 1),
        (r"\boxed 7.", "7", 1),
        (r"\boxed{\left\{ x \right.}", r"\left\{ x \right.", 1),
        (r"\boxed{\boxed{7}}", "7", 1),
        ("<answer> 7 </answer>", "7", 1),
        (r"<answer>It is $\boxed{7}$</answer>", "7", 1),
        ("3 + 4 = 7 #### 7", "7", 1),
        ("#### 7\nHope that helps.", "7", 1),
        ("Factor it.\n#### (x+1)(x-1)", "(x+1)(x-1)", 1),
        ("#### Step 1: add 3\nWe get 7.", "", 0),
        ("#### 2 Add them\nWe get 7.", "", 0),
        ("We get 7.\n#### Step 2", "", 0),
        ("#### 1. Add\n\\boxed{7}\n#### Check", "7", 1),
        ("**Answer:** 72", "72", 1),
        ("Final answer: $2\\sqrt{3}$", "$2\\sqrt{3}$", 1),
        ("**Answer:** Mia has **\\$1,200** left.", "1,200", 0),
        ("**Answer:** Mia has 3 cats and 4 dogs.", "", 0),
        ("**Answer:** Mia does not have 3 cats.", "", 0),
        ("**Answer:** Mia has more than 3 cats.", "", 0),
        ("The total is 7.", "", 0),
        (r"I will put it in \boxed{}. \boxed{7}", "7", 1),
        (r"\boxed{0.5}, that is \boxed{\dfrac12}", r"\dfrac12", 1),
        (r"\boxed{6} or rather \boxed{7}", "7", 0),
        (r"\boxed{6 or rather \boxed{7}", "7", 1),
        (r"\boxed{7} or rather \boxed{8", "", 0),
        (r"\boxed{7} <answer>8", "", 0),
        (r"<think>It is \boxed{7}", "", 0),
        (r"<think>It is \boxed{7}</think>", "", 0),
        (r"Maybe \boxed{6}</think>\boxed{7}", "7", 1),
    ],
)
def test_reads_the_stated_answer(response, pred, well_formed):
    score = float(bool(pred))
    expected = {"score": score, "acc": score, "format": well_formed, "timeout": 0, "pred": pred}
    assert grade(response, pred or "7") == expected


@pytest.mark.parametrize(
    "unit", ["\\boxed{", "\\boxed{1}", "{", "<answer>", "#### ", "#### 1\n", "a", "1", " ", "1,111", "\\text{", "*"]
)
def test_degenerate_text_is_read_in_linear_time(unit):
    def read(size):
        text = unit * (size // len(unit))
        for response in (text, f"Answer: {text}", f"#### {text}!", text + "}" * (size // 10)):
            find_answers(response)

    assert_linear(read, 50_000)


def test_a_row_of_units_is_not_tried_in_every_grouping():
    # With two ways to read each space, this would take 2^40 steps.
    assert number("1" + r" \text{a}" * 40 + "!") is None


@pytest.mark.parametrize(
    ("gold", "answer", "score"),
    [
        (27.0, "27", 1),
        (1e-7, "0.0000001", 1),
        (0, "0", 1),
        ("025", "25", 1),
        ("1,200", "1200.00", 1),
        (np.int64(1200), r"\$1{,}200", 1),
        (["3", "4"], "4", 1),
        (np.array(["3", "4"]), "5", 0),
        ("Half of 144 is <<144/2=72>>72\n#### 72", r"**72** \text{ clips}", 1),
        (r"With 3 and 4 the side is $\boxed{5}$.", r"5\,\text{m/s}", 1),
        ("5", "-5", 0),
        ("30", r"30^\circ", 1),
        (r"\frac{1}{3}", "0.333333", 1),
        (r"\frac{1}{3}", "0.33", 0),
        ("0.0000001", "0.0000002", 0),
        ("12345678901234567890", "12345678901234567891", 0),
        (r"10\%", r"10\%", 1),
        (r"10\%", "0.1", 1),
        ("10", r"10\%", 1),
        (r"\text{east}", "East", 1),
        (r"\text{east}", "seat", 0),
        ("31_4", "31_5", 0),
        (r"2:15 \text{ a.m.}", r"2:15 \text{ p.m.}", 0),
    ],
)
def test_plain_answers_need_no_worker(gold, answer, score, monkeypatch):
    monkeypatch.delattr(math_pool, "check")
    assert grade(boxed(answer), gold)["score"] == score


@pytest.mark.parametrize(
    ("gold", "answer", "score"),
    [
        (r"2\sqrt{3}", "2", 0),
        (r"2\sqrt{3}", r"2\sqrt{3}", 1),
        (r"2\sqrt{3}", "sqrt(12)", 1),
        (r"\frac{1}{2^{99}}", r"\frac{1}{2^{98}}", 0),
        (r"\frac{1}{2^{99}}", "2^{-99}", 1),
        ("(1, 2^{-99})", "(1, 2^{-98})", 0),
        ("0", r"\sin^2 1 + \cos^2 1 - 1", 1),
        (r"\sqrt{2}", "1.414214", 1),
        ("(x+1)^2", "x^2+2x+1", 1),
        ("5", "x = 5", 1),
        ("1.5", "1 1/2", 1),
        ("4, -1", "-1, 4", 1),
        ("(4, -1)", "(-1, 4)", 0),
        (r"(1, \infty)", "x > 1", 1),
        (r"3\pi", r"\pi \cdot 3 \text{ cm}^2", 1),
        ("2", "2m", 0),
        ("2", "2 sin x", 0),
        ("5", r"5 \text{ or } 6", 0),
        ("5", r"5 \text{ million}", 0),
        ("5", r"\frac{5}{0}", 0),
    ],
)
def test_symbolic_answers(gold, answer, score):
    result = grade(boxed(answer), gold)
    assert (result["score"], result["timeout"]) == (score, 0)


@pytest.mark.parametrize(
    ("gold", "cause"),
    [(None, "missing"), (float("nan"), "missing"), (" ", "empty"), ([], "empty"), ({"inputs": []}, "is a dict")],
)
def test_an_unusable_gold_is_refused_even_without_an_answer(gold, cause):
    with pytest.raises(ArenaError, match=cause):
        grade("", gold)


@pytest.mark.parametrize("answer", ["2", r"\sqrt{4}"])
def test_scores_from_an_asyncio_executor(answer):
    assert asyncio.run(asyncio.to_thread(grade, boxed(answer), "2"))["score"] == 1


@linux_only
def test_a_hang_costs_one_timeout_and_leaves_no_process(monkeypatch):
    grade(boxed(r"\sqrt{4}"), "2")
    (hung,) = worker_ids()
    monkeypatch.setattr(math_reward, "TIME_LIMIT", 1.0)
    with ThreadPoolExecutor(21) as threads:
        first = threads.submit(grade, boxed(ENDLESS), "2")
        while math_pool._pool.idle and not first.done():
            time.sleep(0.01)
        rest = list(threads.map(lambda n: grade(boxed(rf"\sqrt{{{n * n}}}"), n), range(20)))
    assert (first.result()["score"], first.result()["timeout"]) == (0, 1)
    assert [(result["score"], result["timeout"]) for result in rest] == [(1, 0)] * 20
    assert not running(hung)
    # The replacement outlives the thread that started it.
    assert [running(pid) for pid in worker_ids()] == [True]


KEPT_WAITING = """
import time
from verl_arena.reward_fns.answers import symbolic, worker

symbolic.equivalent = lambda gold, pred: time.sleep(0.5) or True
worker.serve()
"""


def test_time_without_a_core_does_not_count_against_the_limit(monkeypatch):
    monkeypatch.setattr(math_pool, "_pool", math_pool._Pool())
    monkeypatch.setattr(math_pool, "_BOOT", KEPT_WAITING)
    verdict = math_pool.check("2", "1+1", 0.2)
    math_pool.close()
    assert verdict is True


def test_a_worker_that_died_while_idle_is_replaced():
    grade(boxed(r"\sqrt{4}"), "2")
    (worker,) = math_pool._pool.idle
    worker.process.kill()
    worker.process.wait()
    assert grade(boxed(r"\sqrt{4}"), "2")["score"] == 1


def test_a_checker_that_cannot_start_is_an_error_not_a_zero(monkeypatch):
    monkeypatch.setattr(math_pool, "_pool", math_pool._Pool())
    monkeypatch.setattr(math_pool, "_BOOT", "raise SystemExit(1)")
    with pytest.raises(ArenaError, match="did not start"):
        grade(boxed(r"\sqrt{4}"), "2")


FORKING_CALLER = r"""
import os, sys, threading, time
from verl_arena.reward_fns.answers import pool as math_pool

assert math_pool.check("2", "1+1", 60)
(worker,) = math_pool._pool.workers
threading.Thread(target=math_pool.check, args=("2", sys.argv[1], 60)).start()
time.sleep(0.3)
if os.fork() == 0:
    print(worker.process.pid, math_pool.check("2", "1+1", 60), flush=True)
    sys.stdin.read()
    os._exit(0)
"""


@linux_only
def test_a_busy_worker_dies_with_its_killed_parent_though_a_fork_lives_on(tmp_path):
    script = tmp_path / "caller.py"
    script.write_text(FORKING_CALLER)
    with subprocess.Popen([sys.executable, script, ENDLESS], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as caller:
        try:
            pid, verdict_in_fork = caller.stdout.readline().split()
            assert verdict_in_fork == b"True"
            assert running(int(pid))
        finally:
            caller.kill()
        if not ends_soon(int(pid)):
            os.kill(int(pid), signal.SIGKILL)
            pytest.fail("the worker outlived its parent")


def test_loads_by_path_as_verl_does():
    spec = importlib.util.spec_from_file_location("custom_module", math_reward.__file__)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    result = module.compute_score(data_source="test", solution_str=boxed("x+1"), ground_truth="1+x", extra_info={})
    assert result["score"] == 1
