"""Replays, and the credit rules that are built on them, on scripted teams."""

import asyncio
import math
import random
from statistics import fmean, stdev

import pytest

from tests.support import PROBLEM, scripted_arena, settings, train
from verl_arena import ArenaError
from verl_arena.results.metrics import training_metrics

RIGHT, WRONG = "#### 7", "#### 8"


def seven(data_source, solution_str, ground_truth, extra_info=None):
    return None if "unscored" in solution_str else float(solution_str.endswith(RIGHT))


def team(script, workflow, credit, baselines=None, frozen=None, **arena):
    """`baselines` has the roles, each with a policy of its own name."""
    roles = {name: {"policy": name, "baseline": kind} for name, kind in baselines.items()}
    if frozen:
        roles[frozen]["policy"] = "base"
    config = settings(
        limit=2000,
        custom_reward={"path": __file__, "name": "seven"},
        roles=roles,
        workflow={"name": "tests.support.first_role"},
        credit=credit if isinstance(credit, dict) else {"name": credit},
        **arena,
    )
    return scripted_arena(script, config, workflow)


async def chain(problem, team):
    said = []
    for role in team:
        said.append(await role.say("|".join(turn.text for turn in said)))
    return said[-1]


def credits(episodes, role):
    return [sum(turn.reward for turn in episode.turns if turn.role == role) for episode in episodes]


@pytest.mark.parametrize(("size", "most"), [(3, 7), (5, 31)])
def test_exact_shapley_on_a_chain_makes_each_generation_once(size, most):
    arena = team(lambda policy, *_: policy + RIGHT, chain, "shapley", {f"r{n}": "empty" for n in range(size)})
    generate = arena.sampler.generate

    async def slowly(*args):
        await asyncio.sleep(random.random() / 100)
        return await generate(*args)

    arena.sampler.generate = slowly
    episodes = train(arena, samples=2)
    assert len(arena.sampler.calls) == 2 * most
    assert (training_metrics(episodes)["cost/generations"], episodes[0].cost["gradings"]) == (most, 2)
    assert [len(episode.training_turns()) for episode in episodes] == [size, size]
    # With the empty baseline the last role has a veto, and here it needs nobody.
    assert [turn.reward for turn in episodes[0].turns] == pytest.approx([0] * (size - 1) + [1])


def test_beyond_five_roles_values_are_sampled_and_still_add_up():
    def script(policy, prompt, seed):
        return RIGHT if policy != "r6" or prompt.count("#") >= 12 else WRONG

    arena = team(script, chain, "shapley", {f"r{n}": "empty" for n in range(7)})
    (episode,) = train(arena)
    assert sum(turn.reward for turn in episode.turns) == pytest.approx(1)
    assert episode.stats["credit/r6/standard_error"] > 0 and episode.cost["generations"] < 127


def planted(policy, prompt, seed):
    """The worker is right 70% of the time, and the saboteur spoils half of the answers. The rider only talks."""
    luck = random.Random(seed + len(prompt)).random()
    if policy == "closer":
        return RIGHT if RIGHT in prompt and "spoil" not in prompt and luck < 0.9 else WRONG
    return {"worker": RIGHT if luck < 0.7 else WRONG, "rider": "hm", "saboteur": "spoil" if luck < 0.5 else ""}[policy]


PLANTED = {"worker": "empty", "rider": "empty", "saboteur": "empty", "closer": "empty"}


@pytest.mark.parametrize("rule", ["shapley", "leave_one_out"])
def test_a_free_rider_earns_nothing_and_a_saboteur_less(rule):
    episodes = train(team(planted, chain, rule, PLANTED), samples=200)
    mean, error = ({r: f(credits(episodes, r)) for r in PLANTED} for f in (fmean, lambda c: stdev(c) / math.sqrt(200)))
    assert error["rider"] > 0 and abs(mean["rider"]) < 3 * error["rider"]
    assert mean["saboteur"] < -3 * error["saboteur"] and mean["worker"] > 3 * error["worker"]


def test_shared_reward_cannot_tell_them_apart():
    episodes = train(team(planted, chain, "shared", PLANTED), samples=20)
    assert credits(episodes, "rider") == credits(episodes, "saboteur") == credits(episodes, "worker") != [0] * 20


def test_success_only_pays_nothing_and_replays_nothing_for_a_failure():
    episodes = train(team(planted, chain, {"name": "shapley", "success_only": True}, PLANTED), samples=20)
    failures = [episode for episode in episodes if not episode.grade.correct]
    assert {(turn.reward, e.cost["generations"]) for e in failures for turn in e.turns} == {(0, 4)}
    assert sum(credits(episodes, "worker")) > 0


def test_the_frozen_base_draws_its_own_seed_so_a_fresh_adapter_gets_a_signal():
    """Every policy answers as the base does."""
    arena = team(lambda _, p, seed: random.Random(seed).choice([RIGHT, WRONG]), chain, "leave_one_out", {"a": "base"})
    assert set(credits(train(arena, samples=30), "a")) == {-1, 0, 1}
    assert [call["policy"] for call in arena.sampler.calls].count("base") == 30


def test_passing_on_hands_over_the_previous_message_but_none_of_a_role_asked_alongside():
    async def fork(problem, team):
        await team.a.say("x")
        return (await asyncio.gather(team.b.say("y"), team.c.say("z")))[1]

    def script(policy, prompt, seed):
        return RIGHT if policy == "a" else WRONG

    (episode,) = train(team(script, fork, "leave_one_out", {"a": "empty", "b": "empty", "c": "pass_on"}))
    assert [turn.reward for turn in episode.turns] == [0, 0, -1]


def test_a_tool_that_reads_a_roles_message_is_run_again_when_that_message_changes():
    async def reads(problem, team):
        draft = await team.a.say("x")

        def read():
            return draft.text

        return await team.b.say("y", tools=[read])

    def script(policy, prompt, seed):
        said = prompt.rpartition("<|assistant|>")[2]
        return RIGHT if policy == "a" or RIGHT in said else WRONG if said else "<read></read>"

    (episode,) = train(team(script, reads, "leave_one_out", {"a": "empty", "b": "empty"}))
    assert [turn.reward for turn in episode.turns] == [1, 1]


async def until_approved(problem, team):
    draft = await team.writer.say("go")
    while (await team.critic.say(draft.text)).text != "ok":
        draft = await team.writer.say(f"again: {draft.text}")
    return draft if draft.text else await team.reserve.say("go")


def test_loops_branches_and_roles_that_speak_again():
    def script(policy, prompt, seed):
        if policy == "critic":
            return "no" if WRONG in prompt else "ok"
        return RIGHT if "again" in prompt or policy == "reserve" else WRONG

    roles = {"writer": "empty", "critic": "empty", "reserve": "empty"}
    (episode,) = train(team(script, until_approved, "shapley", roles, max_turns=12))
    # Success takes the critic, and either of the others: a glove game. The reserve speaks in replays only.
    assert [episode.stats[f"credit/{role}"] for role in roles] == pytest.approx([1 / 6, 2 / 3, 1 / 6])
    assert [turn.reward for turn in episode.turns] == pytest.approx([1 / 6, 2 / 3, 1 / 6, 2 / 3])
    assert training_metrics([episode])["count/endless_replays"] == 4
    (by_turn,) = train(team(script, until_approved, {"name": "shapley", "group_by": "turn"}, roles, max_turns=12))
    assert [turn.reward for turn in by_turn.turns] == pytest.approx([1 / 12, 1 / 3, 1 / 12, 1 / 3])


def test_a_workflow_that_cannot_do_without_a_role_is_told_so():
    async def parses(problem, team):
        int((await team.a.say()).text)
        return await team.b.say()

    with pytest.raises(ArenaError, match=r"(?s)replay of problem p without a.*baseline.*ValueError"):
        train(team(lambda *_: "7", parses, "leave_one_out", {"a": "empty", "b": "empty"}))


def test_an_unscored_replay_leaves_the_turns_unpaid():
    arena = team(lambda _, p, s: RIGHT if "#" in p else "#unscored", chain, "shapley", {"a": "empty", "b": "empty"})
    (episode,) = train(arena)
    assert episode.grade.correct and [turn.reward for turn in episode.turns] == [None, None]


def test_winner_take_all_and_doubly_robust_work_on_a_users_own_router():
    async def picks(problem, team):
        return team.choose([await team.a.say(), await team.b.say()], [0, 0])

    roles = {"a": "empty", "b": "empty"}
    for rule, wanted in (("winner_take_all", [1, 0]), ("doubly_robust", [0.5, -0.5])):
        episodes = train(team(lambda *_: RIGHT, picks, rule, roles), samples=12)
        assert {episode.final.role for episode in episodes} == {"a", "b"}
        for episode in episodes:
            assert [t.reward for t in sorted(episode.turns, key=lambda t: t is not episode.final)] == wanted
    with pytest.raises(ArenaError, match="team.choose"):
        train(team(lambda *_: RIGHT, chain, "doubly_robust", roles), PROBLEM)
