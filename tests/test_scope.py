"""SCOPE on a scripted sampler."""

import asyncio
import json
import random
import re
from collections import Counter, defaultdict

import pytest

from tests.support import json_server, scripted_arena, train
from verl_arena import ArenaError, Problem, Turn, read_lines, read_problems, write_lines
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.paths import make_paths_absolute
from verl_arena.hydra_config.settings import settings_of
from verl_arena.recipe import Stage
from verl_arena.recipes.scope.rewards import difficulty, format_score, length_factor, read_rubric, solver_reward, tent
from verl_arena.recipes.scope.settings import LengthSettings, SolverSettings
from verl_arena.reward_fns import qa, rubric
from verl_arena.rollout_workers.retrieval.facts import fact_passages
from verl_arena.storage.run_folder import RunFolder
from verl_arena.types.turn import ToolCall


@pytest.mark.parametrize(("g", "value"), [(0, 0), (0.25, 0.5), (0.5, 1), (0.875, 0.25), (1, 0)])
def test_the_tent(g, value):
    assert tent(g) == value
    assert (tent(0.1, 0.2), tent(0.6, 0.2), tent(1, 1), tent(0, 0)) == pytest.approx((0.5, 0.5, 1, 1))


@pytest.mark.parametrize(
    ("tokens", "factor"), [(0, 1), (1024, 1), (1280, 0.860876), (1536, 0.525), (2048, 0.05), (4096, 0.05), (4097, 0)]
)
def test_the_length_factor(tokens, factor):
    assert length_factor(tokens, LengthSettings()) == pytest.approx(factor)
    assert length_factor(tokens, None) == 1


def test_the_solvers_reward():
    assert solver_reward(SolverSettings(), 0.6, 1536, 1.0, 4) == pytest.approx(
        {"rubric": 0.315, "format": 0.5, "search": 0.1}
    )
    assert [solver_reward(SolverSettings(), 0, 0, 0, n)["search"] for n in (0, 1, 3)] == pytest.approx(
        [0, 0.1 / 3, 0.1]
    )


def test_format_is_the_mean_of_three_shares():
    exchanges = ["<think>a</think><search>x</search>", "</search>", "<think>b</think><answer>c</answer>"]
    calls = [ToolCall("search", "x", "", True), ToolCall("search", "", "", False)]
    turn = Turn("solver", "".join(exchanges), calls=calls, exchanges=exchanges)
    assert format_score(turn, "answer") == pytest.approx((2 / 3 + 1 / 2 + 1) / 3)
    assert format_score(Turn("solver", "<answer>open"), "answer") == 0


def test_unreadable_verdicts_count_0_until_they_are_over_half():
    assert rubric.rubric_score([True, True, None, None]) == 0.5
    assert rubric.rubric_score([True, None, None]) is None
    assert rubric.rubric_score([True, False, False], [2, 1, 1]) == 0.5
    assert (difficulty([1, None, 0.5]), difficulty([None])) == (0.75, None)


def test_reading_a_rubric():
    assert read_rubric("<think>- no</think>Here:\n- a\n2. b\n* a\n3) c\n- d", 3, 3) == ["a", "b", "c"]
    assert read_rubric("- a\n- b", 3, 5) is None


class Cast:
    """Plays all five roles. The solver meets each criterion with a chance of `skill`."""

    def __init__(self, task="<task>About {town}?</task>", entities="Y", grounded="Y", rubric=3, skill=0.5, answer=True):
        vars(self).update(task=task, entities=entities, grounded=grounded, rubric=rubric, skill=skill, answer=answer)

    def __call__(self, policy, prompt, seed):
        question, _, so_far = prompt.rpartition("<|assistant|>")
        if "Set a task" in question:
            town = re.search(r"Passage: (\w+)", question)[1]
            return "<think>.</think>" + (self.task.format(town=town) if so_far else f"<search>{town}</search>")
        if "Search for what you need" in question:
            rng, town = random.Random(seed), re.search(r"About (\w+)", question)[1]
            said = " ".join(f"fact{n}" for n in range(5) if rng.random() < self.skill) or "nothing"
            final = f"<answer>{said}</answer>" if self.answer else "I give up."
            return "<think>.</think>" + (final if so_far else f"<search>{town}</search>")
        if "List 3 to 5" in question:
            return "\n".join(f"- CRITERION {n}" for n in range(self.rubric))
        if found := re.search(r"Requirement: CRITERION (\d)", question):
            return "Y" if f"fact{found[1]}" in question else "N"
        return self.grounded if "Passage:" in question else self.entities


@pytest.fixture(scope="module")
def scope(tmp_path_factory):
    index = tmp_path_factory.mktemp("scope") / "index"
    configs = {}

    def make(cast, *overrides, recipe="scope"):
        if (key := (recipe, *overrides)) not in configs:
            small = ["data.train_batch_size=4", "arena.recipe.solver.batch=3", "arena.recipe.solver.steps=2"]
            inputs = ["data.train_files=preset:facts", f"arena.recipe.index={index}"]
            configs[key] = compose([f"+recipe={recipe}", "hardware=cpu", "scale=paper", *inputs, *small, *overrides])
            make_paths_absolute(configs[key])
        return scripted_arena(cast, settings_of(configs[key]))

    return make


def stage(arena, folder, step, plays=None):
    def play(problems, samples):
        if plays is not None:
            plays.append([problem.id for problem in problems])
        return [episode for problem in problems for episode in train(arena, problem, samples, step)]

    return Stage(step, RunFolder(folder), play, lambda: None)


def challenge(arena, folder):
    return train(arena, arena.recipe.batch(stage(arena, folder, 1))[0])[0]


def test_the_solver_never_sees_the_passage_or_the_rubric_and_no_judge_an_adapter(scope, tmp_path):
    arena = scope(Cast())
    episode = challenge(arena, tmp_path)
    prompts = {policy: [] for policy in ("challenger", "solver", "base")}
    for call in arena.sampler.calls:
        prompts[call["policy"]].append(call["prompt"].rpartition("<|assistant|>")[0])
    passage = episode.problem.text.split("\n")[1]
    assert (len(prompts["challenger"]), len(prompts["solver"])) == (2, 8 * 2)
    assert all("Search for what you need" in p and passage not in p and "CRITERION" not in p for p in prompts["solver"])
    assert all("Set a task" in prompt for prompt in prompts["challenger"])
    assert [passage in prompt for prompt in prompts["base"][:3]] == [False, True, True]
    assert episode.training_turns() == [episode.final]
    g = episode.grade.details["g"]
    form = (2 + 1 / episode.problem.extra["searches"]) / 3
    assert 0 < g < 1 and episode.final.parts == pytest.approx({"format": 0.5 * form, "difficulty": tent(g)})


def after_searching(scope, tmp_path, made, *overrides):
    """Return the arena and the episode of a challenger that is asked for two searches, and makes so many."""

    def script(policy, prompt, seed):
        if policy == "challenger" and prompt.rpartition("<|assistant|>")[2].count("</search>") < made:
            return "<think>.</think><search>town</search>"
        return "<think>.</think><task>About Town?</task>" if policy == "challenger" else Cast()(policy, prompt, seed)

    arena = scope(script, "+arena.recipe.challenger.searches=[0,1]", *overrides)
    return arena, challenge(arena, tmp_path)


@pytest.mark.parametrize(("made", "share"), [(0, 0), (1, 0.5), (2, 1), (3, 1)])
def test_the_challenger_earns_the_share_of_its_searches_that_it_made_and_gets_no_more(scope, tmp_path, made, share):
    arena, episode = after_searching(scope, tmp_path, made)
    notes = [
        "Searches still to make: 1.",
        "No search is left. Now write the task.",
        "error: No search is left. Now write the task.",
    ]
    assert [call.result.splitlines()[-1] for call in episode.final.calls] == notes[:made]
    assert episode.final.parts["format"] == pytest.approx(0.5 * (2 + share) / 3)
    (rubric,) = (call["prompt"] for call in arena.sampler.calls if "List 3 to 5" in call["prompt"])
    assert not any(note in rubric for note in notes)


def test_a_long_result_is_cut_before_the_note_and_not_through_it(scope, tmp_path):
    _, episode = after_searching(scope, tmp_path, 1, "arena.roles.challenger.max_result_tokens=40")
    (call,) = episode.final.calls
    assert len(call.result) <= 40 and call.result.endswith("\nSearches still to make: 1.")


def test_a_challenger_is_held_to_no_more_searches_than_it_has_calls(scope, tmp_path):
    _, episode = after_searching(scope, tmp_path, 1, "arena.roles.challenger.max_calls=1")
    assert episode.final.parts["format"] == 0.5 and "with 1 search" in episode.final.messages[-1]["content"]


def test_a_challenger_that_is_not_held_hears_no_count(scope, tmp_path):
    _, episode = after_searching(scope, tmp_path, 3, "arena.recipe.challenger.held_to_searches=false")
    assert all(call.valid and "earch" not in call.result for call in episode.final.calls)
    assert (len(episode.final.calls), episode.final.parts["format"]) == (3, 0.5)


@pytest.mark.parametrize(
    ("cast", "lost", "reward", "tried"),
    [
        (Cast(task="<task>never closed"), "no task", 0, False),
        (Cast(entities="N"), "entity gate", 0.5, False),
        (Cast(grounded="N"), "grounding gate", 0.5, False),
        (Cast(rubric=2), "no rubric", 0, False),
        (Cast(answer=False), "no answer", 0.5, True),
        (Cast(skill=1), None, 0.5, True),
    ],
)
def test_the_challengers_reward_at_each_filter(scope, tmp_path, cast, lost, reward, tried):
    arena = scope(cast, "+arena.recipe.challenger.searches=[1]")
    episode = challenge(arena, tmp_path)
    assert (episode.grade.details.get("lost"), episode.final.reward) == (lost, reward)
    assert any(call["policy"] == "solver" for call in arena.sampler.calls) == tried


def test_the_ablations(scope, tmp_path):
    assert challenge(scope(Cast(entities="N"), recipe="scope_no_gates"), tmp_path).final.reward > 0.5
    frozen = scope(Cast(), recipe="scope_frozen_challenger")
    assert [frozen.recipe.learners(step) for step in (1, 2, 3)] == [{"solver"}] * 3
    assert scope(Cast(), recipe="scope_no_length").recipe.solver.length is None


def test_phases_alternate_and_held_out_documents_give_no_training_tasks(scope, tmp_path):
    arena = scope(Cast())
    recipe, course = arena.recipe, arena.recipe.course()
    assert [recipe.learners(step) for step in (20, 21, 22, 23)] == [
        {"challenger"},
        {"solver"},
        {"solver"},
        {"challenger"},
    ]
    drawn = [problem for step in range(1, 21) for problem in recipe.batch(stage(arena, tmp_path, step))]
    assert (course.steps, len(course.val)) == (66, 4)
    assert not {problem.text for problem in drawn} & {problem.text for problem in course.val}
    asked = Counter(problem.extra["searches"] for problem in drawn)
    assert asked[1] > asked[3] > 0 and len({problem.extra["kind"] for problem in drawn}) == 4
    assert "at most 3,072 per challenger step, 264 per solver step" in "\n".join(course.header)
    episodes = asyncio.run(arena.validate(course.val[0], 1, arena.settings.seating(0)))
    (task,) = recipe.fix_validation(episodes)
    (again,) = asyncio.run(arena.validate(task, 1, arena.settings.seating(0)))
    assert again.grade.score == episodes[0].grade.score and recipe.fix_validation([again]) is None


def test_the_pool_is_filtered_saved_and_resumed_and_the_solver_is_paid_by_it(scope, tmp_path):
    whole, plays = scope(Cast()), []
    tasks = whole.recipe.batch(stage(whole, tmp_path / "whole", 21, plays))
    saved = [json.loads(line) for line in (tmp_path / "whole/pools/tasks_000020.jsonl").read_text().splitlines()]
    assert len({task["row"] for task in saved}) == 6 and all(0.2 <= task["g"] <= 0.8 for task in saved)
    assert len(plays) == 2 and whole.recipe.learn(21, [])["pool/yield"] == 6 / 24

    class Killed(list):
        def append(self, ids):
            if self:
                raise KeyboardInterrupt
            super().append(ids)

    with pytest.raises(KeyboardInterrupt):
        (first := scope(Cast())).recipe.batch(stage(first, tmp_path / "killed", 21, Killed()))
    first.recipe.save(tmp_path / "half")
    second, rest = scope(Cast()), []
    second.recipe.load(tmp_path / "half")
    assert second.recipe.batch(stage(second, tmp_path / "killed", 21, rest)) == tasks and rest == plays[1:]
    second.recipe.save(tmp_path / "checkpoint")
    (third := scope(Cast(skill=1))).recipe.load(tmp_path / "checkpoint")
    later = third.recipe.batch(stage(third, tmp_path / "elsewhere", 22))
    assert len({task.id for task in tasks + later}) == 6
    (episode,) = train(third, later[0], step=22)
    assert episode.final.parts == pytest.approx({"rubric": 1, "format": 0.5, "search": 0.1 / 3})
    assert episode.stats["scope/source_retrieved"] and episode.final.policy == "solver"


def test_a_short_pool_says_so_and_an_empty_one_stops_with_its_losses(scope, tmp_path):
    arena = scope(Cast(), "arena.recipe.pool.size=100", "arena.recipe.pool.candidates=1", "arena.recipe.pool.rounds=1")
    assert len(arena.recipe.batch(stage(arena, tmp_path, 21))) == 3
    assert re.search(r"trains on \d\d tasks, short of 100", (tmp_path / "status.jsonl").read_text())
    arena = scope(Cast(skill=1), "arena.recipe.pool.rounds=2")
    with pytest.raises(ArenaError, match="empty after 2 rounds. Of 48 tasks, lost: no task 0, .* too easy 48"):
        arena.recipe.batch(stage(arena, tmp_path / "empty", 21))


def test_a_solver_that_has_outgrown_the_challenger_trains_on_the_last_pool_again(scope, tmp_path):
    arena = scope(cast := Cast(), "arena.recipe.pool.rounds=2")

    def tasks_of(arena, first_step):
        return {task.id for n in (0, 1) for task in arena.recipe.batch(stage(arena, tmp_path, first_step + n))}

    first = tasks_of(arena, 21)
    cast.skill = 1
    assert tasks_of(arena, 43) == first
    assert arena.recipe.learn(43, [])["pool/yield"] == 0
    assert "trains on the last pool again; lost: too easy 48" in (tmp_path / "status.jsonl").read_text()
    assert tasks_of(scope(cast, "arena.recipe.pool.rounds=2"), 43) == first, "a resumed run reads it from its file"


def test_a_question_with_a_gold_is_scored_by_exact_match_and_f1(scope):
    arena = scope(Cast(skill=1))
    problem = Problem("About Dunmere?", ["no", "Fact0, fact1"], id="q")
    (episode,) = asyncio.run(arena.validate(problem, 1, arena.settings.seating(0)))
    assert (episode.stats["scope/exact_match"], episode.stats["scope/f1"]) == (0, pytest.approx(4 / 7))
    assert "short phrase" in episode.final.messages[-1]["content"]


@pytest.mark.parametrize(
    ("text", "gold", "em"),
    [
        ("<answer>The Eiffel tower.</answer>", ["x", "Eiffel Tower"], 1),
        ("Paris", {"target": ["paris"]}, 1),
        ("Paris", '["Paris", "City of Light"]', 1),
        ("<answer>308</answer>", 308.0, 1),
        ("<think><answer>Paris</answer>", "Paris", 0),
        ("<answer>Paris</answer><answer>Rome", "Paris", 0),
        ("<answer>the</answer>", "A", 0),
        ("", "?", 0),
    ],
)
def test_the_qa_reward(text, gold, em):
    assert qa.compute_score("qa", text, gold)["score"] == em


def test_the_rubric_reward_alone_asks_an_endpoint_once_for_each_criterion():
    asked = []

    def answer(request):
        asked.append(request.json["messages"][0]["content"].split("Requirement: ")[1][0])
        return {"choices": [{"message": {"content": {"a": "Yes.", "b": "no"}.get(asked[-1], "Perhaps")}}]}

    with json_server(answer) as url:

        def score(gold):
            return asyncio.run(rubric.compute_score("x", "<answer>hi</answer>", gold, url=url, model="m"))

        assert score('{"criteria": ["a", "b", "c"], "weights": [2, 1, 1]}')["score"] == 0.5
        assert sorted(asked) == ["a", "b", "c", "c"]
        assert score("a\n\nb")["score"] == score({"criteria": "a\nb"})["score"] == 0.5
        assert score(["a", "c", "d"])["unscored"] == 1


def test_the_papers_pool_keeps_a_passages_first_task_in_the_band_and_ours_the_nearest(scope, tmp_path):
    for keep, pick in (("first", lambda gs: gs[0]), ("nearest", lambda gs: max(gs, key=tent))):
        arena = scope(Cast(), *(["arena.recipe.pool.keep=nearest"] if keep == "nearest" else []))
        tried = defaultdict(list)

        def play(problems, samples, arena=arena, tried=tried):
            episodes = [episode for problem in problems for episode in train(arena, problem, samples, 21)]
            for episode in (episode for episode in episodes if episode.grade.correct):
                tried[episode.problem.extra["row"]].append(episode.grade.details["g"])
            return episodes

        arena.recipe.batch(Stage(21, RunFolder(tmp_path / keep), play, lambda: None))
        kept = read_lines(tmp_path / keep / "pools/tasks_000020.jsonl")
        assert [task["g"] for task in kept] == [pick(tried[task["row"]]) for task in kept]
        assert any(gs[0] != max(gs, key=tent) for gs in tried.values())


def test_an_examiner_writes_and_grades_validations_rubrics_and_no_others(scope, tmp_path):
    asked = []

    def answer(request):
        asked.append(request.json["messages"][-1]["content"])
        return {"choices": [{"message": {"content": "- x\n- y\n- z" if "List 3" in asked[-1] else "No"}}]}

    async def validate(arena):
        episodes = await arena.validate(arena.recipe.course().val[0], 1, arena.settings.seating(0))
        await arena.close()
        return episodes[0]

    with json_server(answer) as url:
        arena = scope(Cast(skill=1), f"arena.roles.examiner={{judge:true,endpoint:{{url:'{url}',model:m}}}}")
        assert challenge(arena, tmp_path).grade.details["g"] == 1 and not asked
        episode = asyncio.run(validate(arena))
    assert (episode.grade.score, episode.grade.details["criteria"], len(asked)) == (0, ["x", "y", "z"], 4)
    assert "training judge" not in str(arena.recipe.course().header)
    assert "scored by the training judge" in str(scope(Cast()).recipe.course().header)
    with pytest.raises(ArenaError, match="another model than the grader's"):
        scope(Cast(), "arena.roles.examiner={judge:true}")


def test_the_baseline_trains_the_solver_on_given_tasks_and_their_rubrics(scope, tmp_path):
    rubrics = [["CRITERION 0", "CRITERION 9"], {"criteria": ["CRITERION 0", "CRITERION 9"], "weights": [3, 1]}]
    rows = [{"prompt": f"About Town{n}?", "Rubric": json.dumps(gold)} for n, gold in enumerate(rubrics)]
    write_lines(tmp_path / "tasks.jsonl", rows)
    arena = scope(Cast(skill=1), f"arena.recipe.tasks={tmp_path}/tasks.jsonl", recipe="scope_given_tasks")
    plays = []
    tasks = sorted(arena.recipe.batch(stage(arena, tmp_path, 1, plays)), key=lambda task: task.text)
    assert [train(arena, task)[0].final.parts["rubric"] for task in tasks] == [0.5, 0.75]
    assert not plays and arena.recipe.learners(1) == {"solver"}
    assert {call["policy"] for call in arena.sampler.calls} == {"solver", "base"}
    assert "tasks       2 given, 2 per step" in arena.recipe.course().header


def test_the_baseline_refuses_tasks_without_rubrics_and_the_demos_tasks_on_another_corpus(scope, tmp_path):
    write_lines(tmp_path / "tasks.jsonl", [{"prompt": "About it?", "answer": 7}])
    with pytest.raises(ArenaError, match="at 'About it.*list of criteria"):
        scope(Cast(), f"arena.recipe.tasks={tmp_path}/tasks.jsonl", recipe="scope_given_tasks").recipe.course()
    with pytest.raises(ArenaError, match="must name a file of prompts for your corpus"):
        scope(Cast(), "data.train_files=documents", recipe="scope_given_tasks")


def test_the_demos_questions_are_answered_by_its_corpus():
    texts = {passage.title: passage.text for passage in fact_passages()}
    questions = read_problems("preset:facts/test")
    assert len(questions) == 80 and all(q.answer in texts[q.text.split()[2]] for q in questions)
