"""What is compared with what, and what counts as the same problem or the same answer."""

import asyncio
import pickle
from dataclasses import replace

import numpy as np
import pytest

from tests.support import scripted_arena, train
from tests.support import settings as any_settings
from verl_arena import ArenaError, Grade, Problem
from verl_arena.training.advantages import Estimate, assign_advantages
from verl_arena.training.samples import to_samples

ROLES = {"solver": {"policy": "a"}, "critic": {"policy": "b"}}


def settings(**keys):
    return any_settings(workflow={"name": "tests.support.first_role"}, **keys)


def centred(trajectories):
    """Give each trajectory its reward less its group's mean."""
    rewards, groups = trajectories.rewards.sum(axis=1), np.array(trajectories.groups)
    advantages = np.array(
        [reward - rewards[groups == group].mean() for reward, group in zip(rewards, groups, strict=True)]
    )
    return Estimate(advantages[:, None] * trajectories.mask, {}, {})


def hesitant(adjust=lambda turn: None, **keys):
    """Return the advantages of an episode that is wrong at once, and of one that is right at its third turn."""

    async def workflow(problem, team):
        while True:
            turn = await team.solver.say()
            adjust(turn)
            if turn.text != "hmm":
                return turn

    answers = iter(["#### 8", "hmm", "hmm", "#### 7"])
    episodes = train(scripted_arena(lambda *_: next(answers), settings(**keys), workflow), samples=2)
    turns = [turn for episode in episodes for turn in episode.training_turns()]
    assign_advantages(turns, to_samples(turns, join=False), centred)
    return [turn.advantage for turn in turns]


@pytest.mark.parametrize("rule", [None, "shared", "leave_one_out", "shapley"])
def test_an_episode_counts_once_however_often_the_role_spoke(rule):
    assert hesitant(credit={"name": rule}) == [-0.5, 0.5, 0.5, 0.5]


def test_turns_can_be_compared_by_their_number():
    assert hesitant(credit={"group_by": "turn"}) == [-0.5, 0.5, 0, 0]


def test_a_group_that_the_workflow_sets_wins():
    assert hesitant(lambda turn: setattr(turn, "group", turn.text[0])) == [-0.5, 0, 0, 0.5]


def test_what_the_workflow_pays_counts_once_for_the_role_too():
    assert hesitant(lambda turn: turn.pay(cost=-0.25)) == [-0.25, 0.25, 0.25, 0.25]


async def twice(problem, team):
    first = await team.solver.say("One.")
    return team.choose([first, await team.solver.say("Two.")], [0.0, 0.0])


@pytest.mark.parametrize(
    "keys",
    [
        {"credit": {"name": "winner_take_all"}},
        {"credit": {"name": "doubly_robust"}},
        {"credit": {"name": "message_split"}},
        {"credit": {"name": "shapley", "split": {}}},
        {"credit": {}, "branching": "first"},
    ],
)
def test_rules_that_pay_turns_apart_compare_them_apart(keys):
    episode = train(scripted_arena(lambda *_: "#### 7", settings(**keys), twice))[0]
    assert [turn.group for turn in episode.turns] == ["p/solver/0", "p/solver/1"]
    assert "uneven_rewards" not in episode.cost
    with pytest.raises(ArenaError, match="group_by cannot be role"):
        scripted_arena(str, settings(**keys | {"credit": keys["credit"] | {"group_by": "role"}}))


async def by_place(play):
    for turn in play.episode.turns:
        turn.pay(place=turn.occurrence)


@pytest.mark.parametrize(("group_by", "count"), [(None, 1), ("turn", None)])
def test_a_users_rule_that_pays_turns_apart_within_one_group_is_counted(group_by, count):
    own = settings(credit={"name": f"{__name__}.by_place", "group_by": group_by})
    (episode,) = train(scripted_arena(lambda *_: "#### 7", own, twice))
    assert episode.cost.get("uneven_rewards") == count


def unscored(**unused):
    return None


def test_what_a_workflow_pays_in_an_unscored_episode_is_kept_and_compared_with_its_like():
    async def workflow(problem, team):
        (await team.solver.say()).pay(own=1)
        return await team.critic.say()

    own = settings(roles=ROLES, custom_reward={"path": __file__, "name": "unscored"})
    (episode,) = train(scripted_arena(lambda *_: "7", own, workflow))
    assert [(turn.reward, turn.group) for turn in episode.turns] == [(1, "p/solver/unscored"), (None, "p/critic")]


def test_a_problem_without_an_id_gets_one_from_its_content():
    problem = Problem("2+2?", answer="4")
    others = [Problem("3+1?", answer="4"), Problem("2+2?", answer="5"), replace(problem, text="1+3?")]
    assert problem.id == Problem("2+2?", answer="4").id == pickle.loads(pickle.dumps(problem)).id
    assert len({problem.id, *(other.id for other in others)}) == 4
    assert replace(Problem("2+2?", id="mine"), text="1+3?").id == "mine"


def test_problems_that_are_tried_aside_share_no_grade():
    async def grade(play, turn):
        if play.problem.text == "Set tasks.":
            tasks = [Problem("2+2?", answer="4"), Problem("2+3?", answer="5")]
            asides = await asyncio.gather(*(play.aside(task, 0) for task in tasks))
            return Grade(0.0, False, {"scores": [aside.grade.score for aside in asides]})

    arena = scripted_arena(lambda *_: "#### 4", settings())
    arena.recipe.grade = grade
    (episode,) = train(arena, Problem("Set tasks."))
    assert episode.grade.details["scores"] == [1, 0]


async def both(problem, team):
    await team.solver.say()
    return await team.critic.say()


def test_a_recipe_grades_equal_answers_by_role():
    async def grade(play, turn):
        return Grade(float(turn.role == "critic"), turn.role == "critic")

    async def measure(play):
        await play.grade(play.episode.turns[0])

    arena = scripted_arena(lambda *_: "7", settings(roles=ROLES), both)
    arena.recipe.grade, arena.recipe.measure = grade, measure
    (episode,) = train(arena)
    assert [turn.grade.score for turn in episode.turns] == [0, 1]


def test_a_recipes_grade_reads_the_transcript_of_the_episode_or_of_the_replay():
    async def agreement(play, turn):
        agree = play.episode.turns[0].text == turn.text
        return Grade(float(agree), agree)

    arena = scripted_arena(lambda *_: "7", settings(roles=ROLES, credit={"name": "leave_one_out"}), both)
    arena.recipe.grade = agreement
    (episode,) = train(arena)
    assert episode.grade.score == 1
    assert [turn.reward for turn in episode.turns] == [1, 1]
