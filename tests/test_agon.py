"""Agon and its variants, from their shipped configs, on a scripted sampler."""

import asyncio

import pytest

from tests.support import scripted_arena, train
from verl_arena import Problem
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.settings import settings_of
from verl_arena.results.metrics import training_metrics

RIGHT, SHORT, WRONG, SLOPPY = "3 + 4 = 7\n#### 7", "#### 7", "3 + 4 = 8\n#### 8", "seven, I think"


def play(recipe, drafts, challenges, *overrides, step=2):
    """Each list gives that role's answers, in the order of the samples."""
    settings = settings_of(compose([f"+recipe={recipe}", "scale=paper", *overrides]))
    answers = {"drafter": iter(drafts), "challenger": iter(challenges)}

    def script(policy, prompt, seed):
        challenging = "rival" in prompt or (recipe == "agon_no_exchange" and policy == "b")
        return next(answers["challenger" if challenging else "drafter"])

    return train(scripted_arena(script, settings), samples=len(drafts), step=step)


def rewards(episodes, role):
    return [turn.reward for episode in episodes for turn in episode.turns if turn.role == role]


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ("agon", [2.5, 2.5, 0.5, 3.5, 0.5, 0.0]),
        ("agon_cooperative", [2.5, 2.5, 0.5, 2.5, 0.5, 0.0]),
        ("agon_margin", [2.5, 2.5, -0.5, 3.5, 0.5, 0.0]),
        ("agon_tiebreak", [2.5, 2.75, 0.5, 3.5, 0.5, 0.0]),
    ],
)
def test_rewards(recipe, expected):
    episodes = play(recipe, [RIGHT, RIGHT, RIGHT, WRONG, WRONG, SLOPPY], [RIGHT, SHORT, WRONG, SHORT, WRONG, SLOPPY])
    assert rewards(episodes, "drafter") == [2.5, 2.5, 2.5, 0.5, 0.5, 0.0]
    assert rewards(episodes, "challenger") == expected
    assert len({turn.group for episode in episodes for turn in episode.turns}) == 2


@pytest.mark.parametrize(("opponent", "reward"), [(WRONG, 3.5), (RIGHT, 2.5)])
def test_without_exchange_the_group_faces_one_hidden_draft(opponent, reward):
    episodes = play("agon_no_exchange", [opponent, RIGHT, WRONG], [RIGHT] * 3)
    assert rewards(episodes, "challenger") == [reward] * 3
    assert all(episode.turns[0].prompt_ids == episode.turns[1].prompt_ids for episode in episodes)


@pytest.mark.parametrize(
    ("recipe", "even", "odd"),
    [("agon", "ab", "ba"), ("agon_fixed_roles", "ab", "ab"), ("agon_self_cascade", "aa", "aa")],
)
def test_seats(recipe, even, odd):
    for step, seats in ((2, even), (3, odd)):
        (episode,) = play(recipe, [RIGHT], [RIGHT], step=step)
        assert "".join(turn.policy for turn in episode.turns) == seats


@pytest.mark.parametrize(("hide", "leak"), [("everywhere", 0), ("statement", 1)])
def test_the_challenger_reads_neither_the_reasoning_nor_the_answer(hide, leak):
    draft = "<think>secret</think>Adding gives 3 + 4 = 81.\n\nThe answer is \\boxed{81}."
    episodes = play("agon", [draft] * 4, ["#### 81", RIGHT, RIGHT, RIGHT], f"arena.recipe.hide={hide}")
    prompt = episodes[0].final.messages[-1]["content"]
    assert "Adding gives" in prompt and "secret" not in prompt and prompt.count("81") == leak
    metrics = training_metrics(episodes)
    assert [metrics[f"agon/{name}_rate"] for name in ("leak", "copy", "conversion")] == [leak, 0.25, 0.75]
    assert metrics["role/drafter/tokens"] == len(draft)


def test_verls_own_math_dapo_works_given_its_range():
    dapo = [
        "reward.custom_reward_function.path=pkg://tests.test_agon",
        "reward.custom_reward_function.name=dapo",
        "arena.reward.range=[-1,1]",
    ]
    episodes = play("agon", ["Answer: 8", "Answer: 7"], ["Answer: 7", "Answer: 8"], *dapo)
    assert (rewards(episodes, "drafter"), rewards(episodes, "challenger")) == ([0.5, 2.5], [3.5, 0.5])


def dapo(data_source, solution_str, ground_truth, extra_info=None):
    from verl.utils.reward_score import default_compute_score

    return default_compute_score("math_dapo", solution_str, ground_truth, extra_info)


def test_grpo_with_the_format_term_is_paid_as_a_drafter_is():
    answers = [RIGHT, WRONG, SLOPPY]
    assert rewards(play("grpo_format", answers, []), "solver") == rewards(play("agon", answers, answers), "drafter")


@pytest.mark.parametrize(
    ("recipe", "figures"),
    [("agon", {"agon/both_fail": 0.25, "agon/failure_overlap": 1 / 3}), ("agon_self_cascade", {})],
)
def test_how_often_the_two_policies_fail_on_the_same_problems(recipe, figures):
    fails_on = {"a": ("Q1", "Q2"), "b": ("Q2", "Q3")}
    arena = scripted_arena(
        lambda policy, prompt, seed: WRONG if any(name in prompt for name in fails_on[policy]) else RIGHT,
        settings_of(compose([f"+recipe={recipe}", "scale=paper"])),
    )
    episodes = [
        episode
        for seating in arena.settings.seatings()
        for n in range(4)
        for episode in asyncio.run(arena.validate(Problem(f"Q{n}", "7", id=str(n)), 2, seating))
    ]
    assert arena.recipe.measure_validation(episodes) == figures
