"""One evaluation for games and teams: payoffs by seat and opponent, and episodes that fail."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from tests.support import scripted_arena, settings
from verl_arena import Outcome, Problem
from verl_arena.results.change import changes_of
from verl_arena.results.evaluation import results_of
from verl_arena.results.logged import validation_at
from verl_arena.results.metrics import validation_metrics
from verl_arena.storage.run_folder import RunFolder
from verl_arena.tools.main import main
from verl_arena.tools.rate import cross_play
from verl_arena.tools.rollouts import Rollouts
from verl_arena.types.match import Match

PROBLEMS = [Problem("", id=str(number)) for number in range(8)]
SEATING = {"first": "a", "second": "b"}
MATCHES = [None, Match("first", "base"), Match("second", "base")]


async def higher(problem, team) -> Outcome:
    """The first seat wins the difference of the two numbers, and the problem's number as well."""
    first, second = [int((await role.say("Pick.")).text) for role in team]
    lead = first - second + int(problem.id)
    return Outcome({"first": lead, "second": -lead})


async def walkover(problem, team) -> Outcome:
    """On odd problems the game ends before the second seat moves, and that seat gets no payoff."""
    await team.first.say("Pick.")
    if int(problem.id) % 2:
        return Outcome({"first": 1})
    await team.second.say("Pick.")
    return Outcome({"first": -1, "second": 1})


async def fragile(problem, team) -> Outcome:
    """On problem 7 it fails whenever the first seat says 10, as the base does."""
    first, second = [int((await role.say("Pick.")).text) for role in team]
    if (problem.id, first) == ("7", 10):
        raise KeyError("seven")
    return Outcome({"first": first - second + 100, "second": second - first - 100})


def eleven(messages, choices, rng):
    return "11"


def game(workflow=higher, a=12, b=1):
    roles = {role: {"policy": policy} for role, policy in SEATING.items()}
    players = {"eleven": {"name": f"{__name__}.eleven"}}
    config = settings(roles=roles, workflow={"name": f"{__name__}.{workflow.__name__}"}, game={"players": players})
    return scripted_arena(lambda policy, prompt, seed: str({"a": a, "b": b}.get(policy, 10)), config)


def validate(arena):
    return asyncio.run(Rollouts(arena, PROBLEMS, 1).run([SEATING], MATCHES))


def test_each_seat_has_a_row_and_the_overall_payoff_leaves_out_self_play():
    episodes = validate(game())
    *seats, overall = results_of([(SEATING, episodes)], lambda episode: {})
    assert {seat.name: (seat.estimates["payoff"].mean, seat.seat["win"]) for seat in seats} == {
        "first against self": (14.5, 1),
        "second against self": (-14.5, 0),
        "first against base": (5.5, 1),
        "second against base": (-12.5, 0),
    }
    assert overall.to_json()["payoff"]["mean"] == validation_metrics(episodes)["val/payoff"] == -3.5


def test_the_summary_and_the_report_read_the_same_payoffs_back_from_the_logs(tmp_path):
    run = RunFolder(tmp_path)
    run.write_episodes("val", 0, validate(game()))
    run.write_episodes("val", 5, validate(game(a=15, b=2)))
    (change,) = changes_of(run)
    assert change.line == "change since step 0: val/payoff +2.000 [no spread], paired over 8 problems: a gain"
    assert validation_at(run, 5).values["val/against/base/first/payoff"]["3"] == [8]


def test_a_failed_game_is_counted_for_its_own_seat_and_leaves_the_logs_readable(tmp_path):
    episodes = validate(game(fragile))
    results = results_of([(SEATING, episodes)], lambda episode: {})
    assert [(len(result.scores), result.failed) for result in results[2:]] == [(8, 0), (7, 1), (8, 1)]

    run = RunFolder(tmp_path)
    run.write_episodes("val", 0, episodes)
    assert "7" not in validation_at(run, 0).values["val/against/base/second/payoff"]


def test_a_seat_without_a_payoff_has_neither_won_nor_lost():
    episodes = validate(game(walkover))
    second = results_of([(SEATING, episodes)], lambda episode: {})[1]
    metrics = validation_metrics(episodes)
    assert (second.name, second.unscored) == ("second against self", 4)
    assert second.seat["win"] == metrics["val/seat/second/win"] == 1
    assert second.estimates["payoff"].mean == metrics["val/seat/second/payoff"] == 1
    ratings = asyncio.run(cross_play(game(walkover), ["base", "eleven"], PROBLEMS, samples=1))
    assert ratings.margins["base", "eleven"] == [0] * 8


def test_a_rating_leaves_out_both_seats_of_a_deal_that_failed_in_one():
    ratings = asyncio.run(cross_play(game(fragile), ["base", "eleven"], PROBLEMS, samples=1))
    assert ratings.margins["base", "eleven"] == [-2] * 7
    assert [failure["problem"] for failure in ratings.to_json()["failures"]] == ["7"]


def evaluate(tiny, tmp_path, *arguments):
    output = tmp_path / "out.json"
    main(["eval", *arguments, "hardware=cpu", f"actor_rollout_ref.model.path={tiny}", "--output", str(output)])
    return json.loads(output.read_text())


def test_the_command_gives_a_games_seats_its_probes_and_a_paired_comparison(tiny, tmp_path, capsys):
    report = evaluate(tiny, tmp_path, "+recipe=kuhn", "--limit", "4", "--against", "base")
    run = report["runs"][0]
    assert [(seat["against"], seat["role"], seat["illegal"]) for seat in run["seats"]] == [
        (opponent, role, 0) for opponent in ("self", "base") for role in ("player0", "player1")
    ]
    assert run["figures"]["exploitability"] > 0
    assert (report["comparison"]["difference"]["mean"], report["comparison"]["problems"]) == (0, 4)
    assert re.search("payoff +95% interval +won +drawn", capsys.readouterr().out)
    with pytest.raises(SystemExit, match="a game has none"):
        evaluate(tiny, tmp_path, "+recipe=kuhn", "--mute", "player0")


async def picky(problem, team):
    if problem.text == "0":
        raise KeyError("zero")
    return await team.solver.say()


def test_the_command_counts_failed_episodes_keeps_their_tracebacks_and_stops_at_too_many(tiny, tmp_path, capsys):
    data = tmp_path / "problems.jsonl"
    data.write_text("".join(json.dumps({"question": str(number), "answer": "1"}) + "\n" for number in range(5)))
    arguments = ["+recipe=grpo", f"++arena.workflow.name={__name__}.picky", "data.max_response_length=2"]
    arguments.append(f"data.val_files={data}")

    (run,) = evaluate(tiny, tmp_path, *arguments)["runs"]
    printed = capsys.readouterr()
    assert (len(run["results"][-1]["per_problem"]), run["results"][-1]["failed"]) == (4, 1)
    assert 'raise KeyError("zero")' in run["failures"][0]["message"]
    assert "left out 1 that failed" in printed.out
    log = Path(re.search(r"tracebacks in (\S+)\)", printed.err)[1])
    assert json.loads(log.read_text()) == run["failures"][0]

    with pytest.raises(SystemExit, match="1 of 5 episodes failed.*arena.max_failed_share"):
        evaluate(tiny, tmp_path, *arguments, "++arena.max_failed_share=0.1")
