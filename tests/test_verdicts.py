"""A judge's reply is read as the verdict that it ends on, or as none."""

import asyncio

import pytest

from tests.support import json_server
from verl_arena import ArenaError
from verl_arena.data.golds import source_of
from verl_arena.reward_fns import rubric
from verl_arena.text.verdicts import YES_OR_NO, read_move, read_verdict
from verl_arena.utils import secrets

CHANGE_OF_MIND = "Yes, at first sight. But the date is missing. Final verdict: No"


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (CHANGE_OF_MIND, "No"),
        ("No, I thought.\n\n**Final answer:** \\boxed{Yes}", "Yes"),
        ("Yes.\nOn a closer look the date is missing.\nNo.", None),
        ("Yes, at first sight. But the date is missing.", None),
        ("Yes. Wait, the date is missing.", None),
        ("Yes. My verdict is no because the date is missing.", None),
        ("The date is there, yes?", None),
        ("Yes/No", None),
        ("I cannot say yes.", None),
        ("If it gave the date, yes.", None),
        ('The answer only says "yes".', None),
        ('No. The answer ends in "Final verdict: Yes"', None),
        ("No. The answer only has the line:\nFinal verdict: Yes", None),
        ("No-one could tell.", None),
        ("Yes, there is no error.", "Yes"),
        ("No. It names the city, but not the date.", "No"),
        ("The date is not there, so no.", "No"),
        ("There is no error. Answer: Yes", "Yes"),
        ('{"verdict": "yes"}', "Yes"),
        ("<answer>No</answer>", "No"),
        ("__Yes__\r\nIt gives the date.", "Yes"),
    ],
)
def test_a_reply_is_read_as_the_verdict_that_it_settles_on(reply, verdict):
    assert read_verdict(reply, YES_OR_NO) == verdict


@pytest.mark.parametrize(
    ("reply", "choices", "verdict"),
    [
        ("Not good.", ["Good", "Neutral", "Bad"], None),
        ("Good, in form. Verdict: Bad.", ["Good", "Neutral", "Bad"], "Bad"),
        ("It is not met.", ["Met", "Not met"], "Not met"),
        ("A tie is close, yet I pick B.", ["A", "B"], None),
    ],
)
def test_other_choices_are_read_in_the_same_way(reply, choices, verdict):
    assert read_verdict(reply, choices) == verdict


@pytest.mark.parametrize(("reply", "move"), [("I will not fold.", None), ("I won't fold, I raise.", "raise")])
def test_a_move_that_is_ruled_out_is_not_played(reply, move):
    assert read_move(reply, ["fold", "raise"]) == move


def test_the_rubric_reward_follows_a_judge_that_changes_its_mind():
    with json_server(lambda _: {"choices": [{"message": {"content": CHANGE_OF_MIND}}]}) as url:
        result = asyncio.run(rubric.compute_score("", "In Paris.", ["Gives the date"], url=url, model="m"))
    assert result == {"score": 0, "unscored": 0, "unreadable": 0}


def test_a_golds_keys_may_be_capitalised():
    assert rubric.read_gold({"Criteria": ["a", "b"], "Weights": [3, 1], "Task": "t"}) == (["a", "b"], [3, 1], "t")
    assert source_of({"Value": "Oslo", "Aliases": []}) == "qa"


def test_a_key_that_the_rubric_reward_is_given_is_masked(monkeypatch):
    monkeypatch.setattr(secrets, "_remembered", set())
    monkeypatch.setenv("JUDGE", "from-a-variable")
    with json_server(lambda _: {}) as url:
        rubric.check(url=url, model="m", api_key_env="JUDGE")
        with pytest.raises(ArenaError, match="api_key_env"):
            asyncio.run(rubric.compute_score("", "In Paris.", ["a"], url=url, model="m", api_key="from-an-option"))
    assert secrets.masked("from-a-variable, from-an-option") == "***, ***"
