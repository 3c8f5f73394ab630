"""The studies of docs/results.md: their files, their tasks, and the page that is made from their results."""

import asyncio
import json
import random
import re
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest

from benchmarks.studies import demo, page, svamp, teaching, tuning
from benchmarks.studies.__main__ import HERE, RUNS, demo_of
from benchmarks.studies.record import read_result, scores, settings_of
from benchmarks.studies.shown import CHOICES, SHOWN
from benchmarks.studies.tasks import calculator, hops, routing, search, sums
from verl_arena import Problem, read_problems
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.study_file import ArmSettings, Study, read_study, run_folder_of
from verl_arena.tools.testing import rehearse

STUDIES = {path.stem: read_study(path) for path in HERE.glob("*.yaml")}
DIGITS = Problem("3 4 1 9 2 8", "3 4 1 9 2 8", id="p")


@pytest.mark.parametrize("path", page.pages(), ids=lambda path: path.name)
def test_a_page_has_the_tables_of_the_result_files(path):
    assert page.filled(path) == path.read_text(), "run python -m benchmarks.studies.page"


@pytest.mark.parametrize("name", STUDIES)
def test_a_result_is_that_of_its_studys_file_and_has_a_page(name):
    study, result = STUDIES[name], read_result(name)
    assert result.keys() == study.arms.keys()
    assert f"<!-- {name}: generated -->" in (page.FOLDER / f"{name}.md").read_text()
    for arm, own in result.items():
        assert own["settings"] == settings_of(study, arm) and scores(own).keys() == set(study.seeds), arm
    gaps = [*SHOWN[name].gaps, *(gap for row in CHOICES if row.study == name for gap in (row.gap, row.longer) if gap)]
    assert {arm for gap in gaps for arm in gap} <= study.arms.keys()


@pytest.mark.parametrize("name", [name for name in STUDIES if read_result(f"{name}-tuning")])
def test_a_tuned_arm_has_its_best_rate_and_that_is_not_at_an_edge(name):
    study, tried = STUDIES[name], read_result(f"{name}-tuning")
    for arm in {trial.rpartition(" at ")[0] for trial in tried}:
        assert tuning.rates_to_try(study, arm, tried) == [], arm
        assert tuning.best_rate(study, tuning.grid_of(study, arm, tried)) == tuning.rate_of(study, arm), arm


def test_rates_are_tuned_on_seeds_and_on_problems_that_no_study_uses():
    assert all(set(tuning.SPARE_SEEDS).isdisjoint(study.seeds) for study in STUDIES.values())
    trials = tuning.tuning_of(STUDIES["routing"], [("shared", Decimal("0.016"))])
    config = compose(trials.overrides_of("shared at 1.6e-2", trials.seeds[0]), HERE)
    assert (config.actor_rollout_ref.actor.optim.lr, Path(config.data.val_files).name) == (0.016, "tuning.jsonl")


def test_the_search_for_a_rate_widens_towards_the_best_and_trusts_only_whole_trials_of_the_same_settings():
    study = Study({"a": ArmSettings("grpo", (f"{tuning.RATE}=2e-3",))}, (1,))

    def tried(by_rate, seeds=tuning.SPARE_SEEDS, study=study):
        trials = tuning.tuning_of(study, [("a", Decimal(rate)) for rate in by_rate])
        runs = [{str(seed): {"score": score} for seed in seeds} for score in by_rate.values()]
        return {
            arm: {"settings": settings_of(trials, arm), "runs": own} for arm, own in zip(trials.arms, runs, strict=True)
        }

    def next_rates(result):
        return list(map(tuning.spelled, tuning.rates_to_try(study, "a", result)))

    rising = {"1e-3": 0.1, "2e-3": 0.2, "4e-3": 0.3}
    assert next_rates(tried(rising)) == ["8e-3"]
    assert next_rates(tried(rising | {"8e-3": 0.2})) == []
    assert next_rates(tried(rising, seeds=[101])) == ["1e-3", "2e-3", "4e-3"]
    assert next_rates(tried(rising, study=replace(study, tokens=5))) == ["1e-3", "2e-3", "4e-3"]


def test_a_gap_is_paired_by_seed():
    def arm(*pairs):
        return {"runs": {seed: {"score": score} for seed, score in pairs}}

    result = {"a": arm(("1", 0.5), ("2", 0.9), ("3", 0.0)), "b": arm(("2", 0.8), ("1", 0.4))}
    gap = page.gap_of(result, ("a", "b"))
    assert (gap.low, gap.high) == pytest.approx((0.1, 0.1))


def test_each_demo_of_the_makefile_is_an_arm_that_is_scored_before_and_after():
    demos = dict(re.findall(r"^demo-(\w+): ARM = (.*)$", (HERE.parents[1] / "Makefile").read_text(), re.MULTILINE))
    assert demos.keys() == STUDIES.keys() - {"agon", "app", "svamp", "league", "overlap"}
    for name, arm in demos.items():
        assert compose(demo_of(name, STUDIES[name], arm), HERE).trainer.val_before_train


def test_a_demo_takes_the_name_that_its_arm_is_given():
    study = Study({"a": ArmSettings("grpo", ("trainer.experiment_name=mine",))}, (1,))
    assert compose(demo_of("a", study, "a")).trainer.experiment_name == "mine"


@pytest.mark.parametrize("task", [hops, routing, search, sums])
def test_no_question_is_in_two_splits(task):
    splits = teaching.draw_splits(task.problem)
    assert len({question for split in splits.values() for question, _ in split}) == sum(teaching.SPLITS.values())


def test_svamp_is_split_three_ways_and_keeps_each_problems_question_and_gold(tmp_path):
    rows = [{"Body": f"There are {n}.", "Question": "How many?", "Equation": "", "Answer": n} for n in range(450)]
    (tmp_path / "svamp.json").write_text(json.dumps(rows))
    svamp.split(tmp_path / "svamp.json", tmp_path)
    splits = [read_problems(str(tmp_path / f"{name}.jsonl")) for name in ("test", "tuning", "train")]
    assert list(map(len, splits)) == [300, 100, 50]
    golds = {problem.text: problem.answer for split in splits for problem in split}
    assert golds == {f"There are {n}.\nHow many?": n for n in range(450)}


def calling(expression):
    return {"tool_calls": [{"function": {"arguments": json.dumps({"expression": expression})}}]}


@pytest.mark.parametrize(
    ("message", "is_right"),
    [
        (calling("(900 + 1500) / 2"), True),
        (calling("1200 + 1"), False),
        (calling("len('x') * 1200"), False),
        (calling("1200 / 0"), False),
        ({"content": "Of 30 boxes, that makes 1,200."}, True),
        ({"content": None}, False),
    ],
)
def test_an_agents_answer_is_its_calculators_result_or_else_its_last_number(message, is_right):
    assert calculator.is_right(calculator.worked(message), 1200.0) == is_right


@pytest.mark.parametrize(("arm", "rewards"), [("team, shared", [0, 0]), ("team, own answers", [1, 0])])
def test_a_checker_that_spoils_the_solvers_sum_costs_the_solver_only_a_shared_reward(arm, rewards):
    def script(policy, prompt, seed):
        return "<calculate>3 * 4</calculate>" if "try: 3 + 4 = 7" in prompt else "<calculate>3 + 4</calculate>"

    own = STUDIES["app"].arms[arm]
    episode = rehearse(own.recipe, Problem("3 and 4?", 7.0), script, HERE, ["scale=study", *own.overrides])
    assert [turn.reward for turn in episode.turns] == rewards


def test_each_seed_distils_the_team_of_that_seed():
    config = compose(STUDIES["app"].overrides_of("distilled agent", 2), HERE)
    assert Path(config.arena.recipe.team) == run_folder_of(RUNS / "app", "team, own answers", 2)


def played(recipe, slips, *overrides):
    """An episode in which the sums in `slips` are answered with 0, and all others rightly."""

    def script(policy, prompt, seed):
        asked = prompt.removeprefix("<|user|>").partition("<")[0]
        return "0" if asked in slips else str(sum(map(int, asked.split("+"))) % 10)

    return rehearse(recipe, DIGITS, script, HERE, ["scale=study", *overrides])


def test_leave_one_out_pays_each_worker_for_its_own_job_at_no_cost():
    episode = played("workers", ["4+1", "8+3"], "arena.credit.name=leave_one_out")
    assert [6 * turn.reward for turn in episode.turns] == pytest.approx([1, 0, 1, 1, 1, 0])
    assert (episode.grade.score, episode.cost["generations"]) == (pytest.approx(4 / 6), 6)


@pytest.mark.parametrize(("rule", "each"), [("leave_one_out", 0), ("shapley", 0.25)])
def test_paired_workers_tell_shapley_from_leave_one_out(rule, each):
    episode = played("paired_workers", ["4+1"], f"arena.credit.name={rule}")
    assert [turn.reward for turn in episode.turns] == pytest.approx([each, each, 0, 0])


def test_the_exact_judge_blames_the_step_that_slipped():
    assert played("blamed_chain", []).grade.correct
    episode = played("blamed_chain", ["8+9"])
    assert [turn.role for turn in episode.turns if turn.notes.get("first_error")] == ["s3"]


def test_a_step_reward_pays_each_step_for_its_own_sum_whatever_came_before():
    assert [turn.reward for turn in played("rewarded_chain", ["8+9"]).turns] == [1, 1, 0, 1, 1]


def test_the_fallible_step_reward_is_right_as_often_as_the_fallible_judge():
    asked = {"role": "s1", "messages": [{"role": "user", "content": "3+4"}]}

    async def paid(answer):
        return sum([await sums.fallible_step("", answer, str(n), asked) for n in range(2000)]) / 2000

    assert [asyncio.run(paid(answer)) for answer in "78"] == pytest.approx([0.85, 0.15], abs=0.03)


def test_the_fallible_judge_is_right_85_times_in_100_and_the_random_one_half():
    turns = played("chain", []).turns

    async def alarms(judge):
        return sum([await judge(Problem(str(n)), turns) for n in range(2000)]) / 2000

    rates = [asyncio.run(alarms(judge)) for judge in (sums.exact_judge, sums.fallible_judge, sums.random_judge)]
    assert rates == pytest.approx([0, 0.15, 0.5], abs=0.03)


def test_the_search_task_teaches_true_tries_and_answers_that_are_right_about_half_the_time():
    rng = random.Random(0)
    problems = [search.problem(rng) for _ in range(500)]
    lessons = [search.lesson(*problem, rng)[1] for problem in problems]
    scores = [
        asyncio.run(search.compute_score("", said, gold)) for said, (_, gold) in zip(lessons, problems, strict=True)
    ]
    assert 0.4 < sum(scores) / 500 < 0.75
    assert all(
        (gold + question[-1] in said) == (gold in said.partition(search.MARK)[0])
        for said, (question, gold) in zip(lessons, problems, strict=True)
    )


def test_a_hops_answer_is_found_by_following_the_passages_and_no_lesson_teaches_it():
    rng = random.Random(0)
    links = dict(row["contents"].split("\n1") for row in hops.passages())
    for _ in range(50):
        question, gold = hops.problem(rng)
        name, depth, kind = question[:-2], question[-2], question[-1]
        for _ in range(int(depth)):
            name = links[name]
        assert f"{name}{kind.lower()}e" == gold
    assert hops.lesson(*hops.problem(rng), random.Random(1)) == hops.lesson(*hops.problem(rng), random.Random(1))


def test_the_demo_that_is_measured_is_the_one_that_make_runs():
    assert f"main_ppo {' '.join(demo.DEMO)}\n" in (HERE.parents[1] / "Makefile").read_text()
    assert compose(demo.DEMO).data.train_files == "preset:differences/train"


def test_a_gain_is_format_where_no_answer_was_marked_before():
    def validation(*marks):
        return [
            {"problem": {"id": n}, "correct": mark == "right", "details": {"format": mark != "none"}}
            for n, mark in enumerate(marks)
        ]

    found = demo.gain_of(validation("none", "wrong", "wrong", "right"), validation(*["right"] * 4))
    assert (found["before"], found["gain"]["mean"], found["format"]) == (0.25, 0.75, 0.25)
