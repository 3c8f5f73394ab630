"""Credit rules, branching and controls on a program that talks to the gateway."""

import asyncio
import itertools

import pytest

from tests.gateway import ROLES, arena_for, ask, play, play_one, user
from tests.support import PROBLEM
from verl_arena import ArenaError
from verl_arena.results.console import step_line
from verl_arena.results.metrics import training_metrics

TEAM = {name: {"policy": name} for name in ("idler", "solver", "reporter")}


async def with_an_idler(problem, team):
    remark = await ask(team, "idler", user("Say something."))
    draft = await ask(team, "solver", user(f"{problem.text} {remark['content']}"))
    return (await ask(team, "reporter", user(f"Report: {draft['content']}")))["content"]


def lucky(policy, prompt, seed):
    """The solver is right by chance, whatever it is told, and the reporter repeats it."""
    if policy == "reporter":
        return prompt.partition("Report: ")[2].partition("<")[0] + "<|end|>"
    return f"\\boxed{{{7 + seed % 2}}}<|end|>" if policy == "solver" else f"{seed}<|end|>"


@pytest.mark.parametrize(("rule", "share"), [("leave_one_out", 1), ("shapley", 0.5)])
def test_a_useless_agent_earns_exactly_nothing_since_its_teammates_keep_their_seeds(rule, share):
    episodes = play(arena_for(with_an_idler, lucky, roles=TEAM, credit={"name": rule}), samples=8)
    assert {episode.grade.score for episode in episodes} == {0, 1}
    for episode in episodes:
        earned = share * episode.grade.score
        assert {turn.role: turn.reward for turn in episode.turns} == {"idler": 0, "solver": earned, "reporter": earned}


def test_a_role_is_not_scored_on_only_those_answers_that_the_program_leaves_as_they_are():
    async def rewording(problem, team):
        said = (await ask(team, "solver", user(problem.text)))["content"]
        return f"So: {said}" if "7" in said else said

    episodes = play(arena_for(rewording, lucky, roles={"solver": TEAM["solver"]}), samples=8)
    right = sum("7" in episode.turns[0].text for episode in episodes) / 8
    row = training_metrics(episodes) | {"step": 1, "timing_s/step": 1}
    assert 0 < row["train/acc"] == right < 1 and "role/solver/acc" not in row
    assert f"train/acc {right:.0%}" in step_line(row, 1)


def test_blame_holds_the_right_request_fixed_when_requests_come_in_another_order():
    orders = itertools.cycle([("good", "bad"), ("bad", "good"), ("bad", "good")])

    async def workflow(problem, team):
        said = {kind: (await ask(team, "solver", user(kind)))["content"] for kind in next(orders)}
        assert said["good"] == "fine"
        return said["bad"]

    def script(policy, prompt, seed):
        is_first_try = len(arena.sampler.calls) <= 2
        return "fine" if "good" in prompt else f"\\boxed{{{8 if is_first_try else 7}}}"

    arena = arena_for(workflow, script, credit={"name": "first_error", "blame": {"judge": {"rollouts": 4}}})
    episode = play_one(arena)
    (pair,) = episode.pairs
    assert (pair.rejected.text, pair.chosen.text) == ("\\boxed{8}", "\\boxed{7}")
    assert "diverged_replays" not in episode.cost


def test_a_replay_that_asks_something_else_is_counted():
    clock = itertools.count()

    async def workflow(problem, team):
        return (await ask(team, "solver", user(f"It is {next(clock)} o'clock.")))["content"]

    episode = play_one(arena_for(workflow, lambda *_: "\\boxed{8}", credit={"blame": {"judge": {"rollouts": 4}}}))
    assert episode.cost["diverged_replays"] == 4


def test_branches_repeat_a_programs_first_turns_at_no_cost():
    arena = arena_for(with_an_idler, lucky, roles=TEAM, branching="first")
    episodes = play(arena, samples=2)
    trained = [[turn.role for turn in episode.training_turns()] for episode in episodes]
    assert trained == [["idler"]] * 2 + [["solver"]] * 2 + [["reporter"]] * 2
    assert {episode.turns[0].text for episode in episodes[2:]} == {episodes[0].turns[0].text}
    assert [call["policy"] for call in arena.sampler.calls].count("idler") == 2


def test_a_muted_role_answers_the_program_with_its_baseline():
    arena = arena_for(with_an_idler, lucky, roles=TEAM)

    async def muted():
        try:
            return await arena.validate(PROBLEM, 1, arena.settings.seating(0), muted=["solver"])
        finally:
            await arena.close()

    (episode,) = asyncio.run(muted())
    assert episode.turns[2].messages == [user("Report: ")]


def test_settings_that_a_programs_request_would_ignore_are_refused():
    roles = ROLES | {"idler": {"policy": "a", "examples": [["Q", "A"]]}}
    with pytest.raises(ArenaError, match="arena.roles.idler.examples cannot apply"):
        play(arena_for(with_an_idler, lucky, roles=roles))
