"""How failed episodes are left out, counted and shown."""

from dataclasses import replace

import pytest

from verl_arena import ArenaError, Grade, Problem, Turn
from verl_arena.results import console
from verl_arena.results.failures import Failures
from verl_arena.results.metrics import training_metrics, validation_metrics
from verl_arena.results.validation_lines import before_and_after, validation_lines
from verl_arena.storage.run_folder import RunFolder
from verl_arena.types.episode import Episode, Failure

TRACEBACK = """An episode of problem 7 failed.
Traceback (most recent call last):
  File "workflow.py", line 12, in workflow
    return table[key]
           ~~~~~^^^^^
KeyError: 'seven'"""
RAISED = Failure("KeyError at workflow.py:12", TRACEBACK)
HUNG = Failure("timeout", "The episode passed arena.episode_timeout.\nIt was waiting for a tool.")


def episode(score=1.0, failure=None):
    grade = Grade(score, score == 1)
    turn = Turn("solver", "7", policy="a", reward=score, grade=grade)
    cost = {"generations": 1, "tokens": 0, "gradings": 1}
    return Episode(Problem("3 + 4?", "7", id="p"), 0, [turn], turn, grade, {"own": score}, cost, failure=failure)


def test_a_failed_episode_changes_no_metric_but_its_own_count():
    good = [episode(1.0), episode(0.0)]
    mixed = [*good, episode(1.0, RAISED)]
    assert training_metrics(mixed) == training_metrics(good) | {"count/failed_episodes": 1}

    def seated(**by_seating):
        return [replace(each, seating=name) for name, episodes in by_seating.items() for each in episodes]

    expected = validation_metrics(seated(a=good, b=good)) | {"val/count/failed_episodes": 1}
    assert expected["val/seating/a/acc"] == 0.5
    assert validation_metrics(seated(a=mixed, b=good)) == expected


def test_costs_are_averaged_and_what_went_wrong_is_summed_and_warned_of():
    episodes = [episode(), episode(), episode()]
    for troubled in episodes[:2]:
        troubled.cost["uneven_rewards"] = 1
        troubled.ending = "overlong"
    row = training_metrics(episodes)
    assert row["cost/generations"] == 1
    assert "count/generations" not in row
    assert (row["count/uneven_rewards"], row["count/overlong_games"]) == (2, 2)
    assert dict(console.warnings(row)).keys() == {"count/uneven_rewards", "count/overlong_games"}


def test_the_console_shows_a_step_and_a_validation_in_which_all_failed(tmp_path):
    failed = [episode(failure=RAISED)] * 3
    row = {"step": 1, "timing_s/step": 2, **training_metrics(failed), **validation_metrics(failed[:2])}
    assert row["count/episodes"] == 0
    assert console.step_line(row, 9).endswith("| 3 failed | 2 s")
    run = RunFolder(tmp_path)
    run.write_episodes("val", 1, [])
    run.append_metrics(1, row)
    assert validation_lines(run, row) == ["validation at step 1: no episode has a score | 2 failed"]
    training, validation = before_and_after(run)
    assert training.startswith("3 of 3 training episodes failed")
    assert validation.startswith("2 of 2 validation episodes failed")
    assert training.endswith(f"tracebacks in {RunFolder(tmp_path).failures.name}/")


def test_each_kind_is_announced_once_with_the_line_that_says_what_went_wrong():
    said, good = [], [episode() for _ in range(6)]
    failures = Failures(0.25, said.append)
    assert failures.screen([episode(failure=RAISED), *good, episode(failure=RAISED)], "one.jsonl") == good
    assert failures.screen([episode(failure=RAISED), *good, episode(failure=HUNG)], "two.jsonl") == good
    assert said == [
        "left out 2 of 8 episodes for KeyError at workflow.py:12: KeyError: 'seven' (tracebacks in one.jsonl)",
        "left out 1 of 8 episodes for timeout: The episode passed arena.episode_timeout. (tracebacks in two.jsonl)",
    ]


def test_too_many_failures_stop_with_the_commonest_ones_whole_message():
    episodes = [episode(failure=failure) for failure in (HUNG, RAISED, RAISED, None)]
    with pytest.raises(ArenaError, match=r"3 of 4 episodes failed.*arena.max_failed_share=0.5") as raised:
        Failures(0.5, print).screen(episodes, "log")
    assert str(raised.value).endswith(TRACEBACK)


def test_a_share_of_one_never_stops_and_a_share_of_zero_allows_no_failure():
    assert Failures(1, print).screen([episode(failure=HUNG)], "log") == []
    assert Failures(0, print).screen([], "log") == []
    with pytest.raises(ArenaError):
        Failures(0, print).screen([episode(failure=HUNG), *[episode()] * 99], "log")
