"""R-Zero on a step that is worked by hand, the step-wide credit hook, and the phases of self-play."""

import asyncio
import itertools
import math
from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from tests.support import shipped, train
from tests.test_loop import Counting, Run
from verl_arena import ArenaError, Problem, read_lines
from verl_arena.hydra_config.compose import compose
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.recipe import credit_step
from verl_arena.recipes.r_zero.rewards import cluster_shares
from verl_arena.results.metrics import training_metrics
from verl_arena.reward_fns.answers import majority, stated_answer
from verl_arena.reward_fns.math import compute_score
from verl_arena.tools.main import main

APPLES = "Ana has twelve red apples and gives three of them away . How many are left ?"
VOTES = {
    "What is 6 * 7?": ["42", "42", "42.0", "41", "40"],
    "What is 9 + 8?": ["16", "16", "17", "18", None],
    APPLES: ["9"] * 5,
    APPLES.replace("Ana", "Ben"): ["9", "9", "9", "9", "8"],
    "Why?": [None] * 5,
}
WRITTEN = [*(f"<question>{question}</question>" for question in VOTES), "<question>Left open"]
ROOM = ["data.max_response_length=200", "arena.recipe.question_tokens=100"]


def self_play(written=WRITTEN, *overrides):
    questions = itertools.cycle(written)
    votes = defaultdict(itertools.count)

    def script(policy, prompt, seed):
        if policy == "challenger":
            return next(questions)
        question = prompt.rpartition("<|user|>")[2].partition("<|end|>")[0]
        answer = VOTES.get(question, ["7"] * 5)[next(votes[question]) % 5]
        return f"#### {answer}" if answer else "No idea"

    return shipped("r_zero", script, *ROOM, *overrides)


def test_the_challengers_rewards_on_a_step_of_two_problems():
    arena = self_play()
    episodes = [each for name in "ab" for each in train(arena, Problem("", id=name, source="proposal"), samples=3)]
    credit_step(arena.recipe, 1, episodes)
    # Of five questions, the two on apples are one cluster, though they are in different groups.
    by_hand = [0.4 - 0.2, 0.4 - 0.2, 0 - 0.4, 0.2 - 0.4, 0 - 0.2, -1]
    assert [episode.final.reward for episode in episodes] == pytest.approx(by_hand)
    pool = list(filter(None, map(arena.recipe.problem_from, episodes)))
    assert [problem.answer for problem in pool] == ["42", "16", "9"]

    metrics = training_metrics(episodes)
    assert (metrics["r_zero/label_acc"], metrics["r_zero/label_checked"]) == (0.5, 0.5)
    assert (metrics["r_zero/in_band"], metrics["r_zero/well_formed"]) == pytest.approx((3 / 6, 5 / 6))

    answers = train(arena, pool[1], samples=5)
    credit_step(arena.recipe, 3, answers)
    assert [episode.final.reward for episode in answers] == [1, 1, 0, 0, 0]
    assert training_metrics(answers)["r_zero/label_acc"] == 0


def test_validation_holds_a_sampled_vote_to_the_ground_truth():
    arena = self_play()
    problems = [Problem("What is 6 * 7?", "42"), Problem("What is 9 + 8?", "17")]
    episodes = [asyncio.run(arena.validate(problem, 1, arena.settings.seating(0)))[0] for problem in problems]
    assert [episode.stats["r_zero/label_acc"] for episode in episodes] == [True, False]
    assert [call["sampling"].temperature for call in arena.sampler.calls[:6]] == [0, 1, 1, 1, 1, 1]


def test_equal_questions_are_one_cluster_however_short():
    assert cluster_shares(["1+1?", "1+1?", "2+2?", APPLES], 0.5) == [0.5, 0.5, 0.25, 0.25]
    assert (cluster_shares([], 0.5), cluster_shares([APPLES], 0.5)) == ([], [1])


def test_a_majority_counts_equal_values_together_and_the_earliest_wins_a_tie():
    assert majority(["3", "1/2", None, "0.5", None, "", "3"]) == [0, 6]
    assert majority(["3", "1/2", "0.5"]) == [1, 2]
    assert majority([None, ""]) == []


@hypothesis_settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(["\\boxed{", "}", "$", "#### ", "7", " ", ".", "Answer: ", "<answer>", "</answer>"])))
def test_no_label_that_a_model_writes_stops_the_run_as_a_ground_truth(pieces):
    if label := stated_answer("\\boxed{" + "".join(pieces) + "}"):
        assert compute_score("r_zero", "", label)["score"] == 0


def phases(folder, written=WRITTEN, **options):
    sizes = "arena.recipe={iterations:2,challenger_steps:1,solver_steps:2,batch_size:2,proposals:6}"
    arena = self_play(written, sizes, "actor_rollout_ref.rollout.n=5")
    return Run(folder, played=arena, **{"total_steps": arena.recipe.course().steps, "save_every": 1} | options).train()


def solved_in(run, step):
    return {row["problem"]["text"] for row in read_lines(run.folder.episodes / f"train_{step:06d}.jsonl.gz")}


def test_the_phases_alternate_and_a_resumed_solver_has_its_pool(tmp_path):
    run = phases(tmp_path)
    assert [event[7:] for event in run.events if event.startswith("update")] == ["challenger", "solver", "solver"] * 2
    unbroken = solved_in(run, 3)
    assert len(unbroken) == 2 and unbroken < VOTES.keys() - {APPLES, "Why?"}
    run.folder.rewind(2)
    resumed = phases(tmp_path, ["no question"], resume_from=run.folder.checkpoint(2))
    assert solved_in(resumed, 3) == unbroken
    assert "trains on the last pool again" in resumed.folder.status.read_text()


def test_a_first_pool_that_stays_empty_stops_the_run_with_its_proposals_logged(tmp_path):
    with pytest.raises(ArenaError, match="The pool kept none of 6 proposals"):
        phases(tmp_path, ["no question"])
    assert len(read_lines(tmp_path / "episodes/pool_000001.jsonl.gz")) == 6


@pytest.mark.parametrize("bonus", [2.0, math.inf])
def test_the_steps_hook_sees_all_problems_and_its_rewards_are_trained_on(tmp_path, bonus):
    class Ranked(Counting):
        def credit_step(self, step, episodes):
            assert len({episode.problem.id for episode in episodes}) == 2
            for episode in episodes:
                episode.turns[0].pay(bonus=bonus if episode is episodes[0] else 0)

    run = Run(tmp_path, script=lambda *_: "x", recipe=Ranked, total_steps=1)
    if bonus == math.inf:
        with pytest.raises(ArenaError, match="After Recipe.credit_step: The first got the reward"):
            run.train()
    else:
        assert (run.train().weight("a"), run.weight("b")) == (2 * 7 / 8, 0)
        assert run.column("role/first/reward/bonus") == [2 / 16]


def test_dynamic_sampling_is_refused_since_it_would_not_see_those_rewards(tiny):
    options = ["hardware=cpu", f"actor_rollout_ref.model.path={tiny}", "algorithm.filter_groups.enable=true"]
    with pytest.raises(ArenaError, match="before the step's batch is complete"):
        prepare(compose(["+recipe=r_zero", *options]))


def test_eval_of_the_untrained_recipe_takes_the_configs_validation_problems(tiny, capsys):
    main(["eval", "+recipe=r_zero", "hardware=cpu", f"actor_rollout_ref.model.path={tiny}", "--limit", "2"])
    printed = capsys.readouterr().out
    assert "2 problems x 1" in printed and "r_zero/label_acc" in printed
