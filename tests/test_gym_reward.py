"""Every reasoning-gym task is either scored soundly or refused by name."""

import json
from dataclasses import asdict

import pytest
from reasoning_gym.factory import DATASETS

from verl_arena import ArenaError, read_problems
from verl_arena.data.gym import REFUSED
from verl_arena.reward_fns import gym

REFUSAL = "I could not work it out."
WITHOUT_SOLUTION = {"boxnet", "rush_hour"}


def stored(spec):
    """The problems, as a run folder gives them back."""
    return [json.loads(json.dumps(asdict(problem))) for problem in read_problems(spec)]


def score(problem, response):
    return gym.compute_score(problem["source"], response, problem["answer"], problem["extra"])["score"]


@pytest.mark.parametrize("task", sorted(set(DATASETS) - set(REFUSED)))
def test_a_task_pays_for_its_gold_and_not_for_no_answer(task, capsys):
    (problem,) = stored(f"gym:{task}?size=1")
    assert capsys.readouterr().out == ""
    right = gym.right_answer(problem["answer"], problem["extra"])
    assert (right is None) == (task in WITHOUT_SOLUTION)
    if right:
        assert score(problem, right) == 1
    for junk in ("", REFUSAL, "nan", "[]", "{}", "-77"):
        assert score(problem, junk) == 0


@pytest.mark.parametrize("task", REFUSED)
def test_a_task_that_cannot_work_is_refused_by_name(task):
    with pytest.raises(ArenaError, match=f"gym:{task} is not supported"):
        read_problems(f"gym:{task}")


@pytest.mark.parametrize(
    ("task", "gold", "metadata", "right", "wrong"),
    [
        ("coin_flip", "0.3125", {}, ["5/16", "31.25%"], ["0", "0.3", "-0.3125", "1e999999999"]),
        ("complex_arithmetic", "1.0 + 2.0i", {"result": [1, 2]}, ["1+2i"], ["nan", "NaN + NaNi"]),
        ("game_of_life_halting", "True", {}, ["true"], ["False", REFUSAL]),
        ("gsm_symbolic", "2800", {}, ["$2,800"], ["-2800", "2800 or 3000"]),
        ("number_format", "2598.761", {}, ["2,598.7610"], ["2598.762"]),
        ("number_sorting", "['0.9', '1.0']", {}, ["[0.9, 1]"], ["[0.5, 1]", "[1, 0.9]", "['NaN', 'NaN']"]),
        ("puzzle24", "8/(3-8/3)", {"numbers": [3, 3, 8, 8]}, ["8 / (3 - 8/3)"], ["4*6*1*1", "8*3+3/8", "8*3+3//8"]),
        ("fraction_simplification", "$2/3$", {}, [r"\dfrac{2}{3}"], ["4/6", "-2/3", "2/3 or 1/2"]),
        ("polynomial_equations", "-3.625, 0.0", {}, ["0, -3.6251"], ["0", "0, 3.625", "0, -3.625, 1 or 2", "nan, 0"]),
        ("spell_backward", "talps", {}, ["Talps"], ["talp", "talps or splat"]),
        ("time_intervals", "5 days", {}, ["5"], ["0", "4 days", "5 or 6 days"]),
        ("time_intervals", "00:34:28", {}, ["0:34:28"], ["-00:34:28", "00:34:29", "00:34"]),
        ("ab", "", {}, ["", " "], ["A#"]),
        ("leg_counting", "4", {}, [r"\boxed{4}"], ["-4", "14", "3 or 4"]),
        ("rush_hour", None, {"board_config": "o" * 12 + "AAoooo" + "o" * 18}, ["A+4"], ["A+1"]),
        (
            "boxnet",
            None,
            {"initial_state": {"0.5_0.5": ["box_red", "target_red"]}},
            ['[{"Agent[0.5, 0.5]": "move(box_red, target_red)"}]'],
            ["0", "[]"],
        ),
    ],
)
def test_only_a_right_answer_scores(task, gold, metadata, right, wrong):
    extra = {"task": task, "options": {"size": 1, "seed": 0}, "question": "?", "metadata": metadata}
    problem = {"source": "reasoning_gym", "answer": gold, "extra": extra}
    scores = {answer: score(problem, f"<answer>{answer}</answer>") for answer in right + wrong}
    assert scores == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)
