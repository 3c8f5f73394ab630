"""Groups that are branched from one shared history."""

import asyncio
import random
from collections import defaultdict

import pytest

from tests.support import PROBLEM, train
from tests.test_replay import RIGHT, WRONG, chain, team
from verl_arena.plugins.launch.rehearsal import generations_an_episode
from verl_arena.results.metrics import training_metrics

THREE = dict.fromkeys("abc", "empty")


def lucky(policy, prompt, seed):
    """Each says a number of its own. `c` is right when `a`'s was even."""
    if policy == "c":
        return RIGHT if int(prompt.partition("a=")[2][:6] or 1) % 2 == 0 else WRONG
    return f"{policy}={random.Random(seed).randrange(10**5, 10**6)}"


def groups_of(episodes):
    groups = defaultdict(list)
    for turn in (turn for episode in episodes for turn in episode.training_turns()):
        groups[turn.group].append(turn)
    return groups


def prompts_in(group):
    return {tuple(turn.prompt_ids) for turn in group}


@pytest.mark.parametrize("branching", ["best", "first"])
def test_each_roles_samples_are_compared_on_one_prompt_and_the_history_costs_nothing(branching):
    arena = team(lucky, chain, "shared", THREE, branching=branching)
    episodes = train(arena, samples=5)
    groups = groups_of(episodes)
    assert {name: (len(group), len(prompts_in(group))) for name, group in groups.items()} == {
        f"p/{role}/0": (5, 1) for role in "abc"
    }
    assert len({turn.text for turn in groups["p/b/0"]}) == 5
    assert [episode.sample for episode in episodes] == list(range(15))
    assert len(arena.sampler.calls) == sum(episode.cost["generations"] for episode in episodes) == 5 * (3 + 2 + 1)
    for episode in episodes[5:]:
        shared = episode.sample // 5
        assert [t.text for t in episode.turns[:shared]] == [t.text for t in episodes[episode.trunk].turns[:shared]]
        assert episode.to_json()["trunk"] == episode.trunk


@pytest.mark.parametrize("branching", ["best", "first"])
def test_a_failed_episode_is_no_trunk_and_a_round_that_all_failed_is_the_last(branching):
    def fails(is_failing):
        arena = team(lambda *_: WRONG, chain, "shared", THREE, branching=branching)

        async def measure(play):
            assert not is_failing(play.sample)

        arena.recipe.measure = measure
        return asyncio.run(arena.train(PROBLEM, 3, 1))

    assert [episode.trunk for episode in fails(lambda sample: sample % 3 == 0)] == [None] * 3 + [1] * 3 + [4] * 3
    assert [bool(episode.failure) for episode in fails(lambda sample: sample > 2)] == [False] * 3 + [True] * 3


def test_without_it_later_roles_have_a_prompt_each():
    episodes = train(team(lucky, chain, "shared", THREE), samples=5)
    assert (len(episodes), len(prompts_in(groups_of(episodes)["p/b"]))) == (5, 5)


def test_best_goes_on_from_a_success_and_training_figures_leave_the_branches_out():
    step = next(s for s in range(50) if not train(team(lucky, chain, "shared", THREE), step=s)[0].grade.correct)
    best, first = (
        train(team(lucky, chain, "shared", THREE, branching=b), samples=8, step=step) for b in ("best", "first")
    )
    assert all(episode.grade.correct for episode in best[8:]) and not any(e.grade.correct for e in first[8:])
    plain = train(team(lucky, chain, "shared", THREE), samples=8, step=step)
    assert 0 < training_metrics(best)["train/acc"] == training_metrics(plain)["train/acc"] < 1


def test_roles_asked_together_branch_together_and_a_frozen_role_not_at_all():
    async def workflow(problem, team):
        first = await asyncio.gather(team.a.say(), team.b.say())
        relay = await team.frozen.say("|".join(turn.text for turn in first))
        return await team.c.say(f"{first[0].text} {relay.text}")

    arena = team(lucky, workflow, "shared", THREE | {"frozen": "empty"}, frozen="frozen", branching="first")
    episodes = train(arena, samples=4)
    assert len(episodes) == 8 and len(arena.sampler.calls) == 4 * 4 + 4
    assert [len(prompts_in(group)) for group in groups_of(episodes).values()] == [1, 1, 1]


def test_a_routers_pick_is_part_of_the_history():
    async def workflow(problem, team):
        picked = team.choose(await asyncio.gather(team.a.say(), team.b.say()), [0.0, 0.0])
        return await team.c.say(picked.text)

    episodes = train(team(lucky, workflow, "shared", THREE, branching="best"), samples=12)
    assert len({episode.choices[0].chosen for episode in episodes[:12]}) == 2
    assert len(prompts_in(groups_of(episodes)["p/c/0"])) == 1


def test_a_replay_of_a_branch_keeps_the_shared_turns():
    arena = team(lucky, chain, "leave_one_out", THREE, branching="best")
    last = train(arena, samples=8)[-1]
    # Were `a` sampled anew, the team without `b` would fail half of the time.
    assert [turn.reward for turn in last.turns] == [1, 0, 1]
    assert sum(call["policy"] == "a" for call in arena.sampler.calls) == 8


def test_validation_is_not_branched_and_the_forecast_counts_the_branches():
    arena = team(lucky, chain, "shared", THREE, branching="best")
    assert len(asyncio.run(arena.validate(PROBLEM, 2, arena.settings.seating(0)))) == 2
    assert generations_an_episode(arena, PROBLEM) == 6
