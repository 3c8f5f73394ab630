"""The console, `eval`, the report and `compare` give one estimate of a metric, for the team and for each file."""

import json
import random
from dataclasses import replace

import pytest

from verl_arena import Episode, Grade, Problem, Turn, read_problems
from verl_arena.data.selection import first_of_each_file
from verl_arena.results.change import changes_of
from verl_arena.results.evaluation import breakdowns_of, team_result
from verl_arena.results.evaluation_table import results_table
from verl_arena.results.headline_metric import headline_metric
from verl_arena.results.intervals import estimate_of, mean_of_estimates
from verl_arena.results.logged import cached_reader
from verl_arena.results.metrics import Measured, validation_metrics
from verl_arena.results.report.summary import summary_of
from verl_arena.results.validation_lines import before_and_after, validation_lines
from verl_arena.storage.run_folder import RunFolder
from verl_arena.types.episode import Failure


def answer(problem, score, correct=None, tries=(), **details):
    """An episode whose solver was graded `tries` before its last turn."""
    grades = [Grade(float(value), bool(value)) for value in tries]
    grades.append(Grade(score, score == 1 if correct is None else correct, details))
    turns = [Turn("solver", "7", policy="a", grade=grade) for grade in grades]
    problem = problem if isinstance(problem, Problem) else Problem("Q", id=str(problem))
    return Episode(problem, 0, turns, turns[-1], grades[-1])


def validated(folder, *validations):
    run = RunFolder(folder)
    for step, episodes in enumerate(validations):
        run.write_episodes("val", step, episodes)
        run.append_metrics(step, validation_metrics(episodes))
    return run


def graded(score, **details):
    return [answer(n, score + 0.01 * (n % 3) * (score > 0.5), **details) for n in range(30)]


@pytest.mark.parametrize("details", [{}, {"acc": False}])
def test_a_graded_reward_that_never_reaches_1_is_a_gain_under_its_own_name(tmp_path, details):
    run = validated(tmp_path, graded(0.2, **details), graded(0.8, **details))
    score, accuracy = changes_of(run)
    assert score.line == "change since step 0: val/score +0.610 [+0.607, +0.613], paired over 30 problems: a gain"
    assert accuracy.line.startswith("change since step 0: val/acc +0.0 points")
    assert score.line in before_and_after(run)
    assert summary_of(run, cached_reader())["verdict"][0].startswith("val/score rose from 0.200 at step 0 to 0.810")
    assert headline_metric([run]) == "val/score"


def test_a_format_bonus_does_not_pass_for_accuracy(tmp_path):
    def episodes(bonus):
        return [answer(n, 0.5 * (n % 2) + bonus, bool(n % 2), acc=n % 2) for n in range(30)]

    run = validated(tmp_path, episodes(0.0), episodes(0.4))
    assert [(change.measure.key, change.verdict) for change in changes_of(run)] == [
        ("acc", "within noise"),
        ("score", "a gain"),
    ]
    assert headline_metric([run]) == "val/acc"


def test_a_run_that_trades_all_of_its_accuracy_for_a_bonus_leads_with_the_loss(tmp_path):
    honest = [answer(n, float(n % 2), acc=n % 2) for n in range(30)]
    hacked = validated(tmp_path / "hacked", honest, [answer(n, 0.9, acc=0) for n in range(30)])
    assert [(change.measure.key, change.verdict) for change in changes_of(hacked)] == [
        ("acc", "a loss"),
        ("score", "a gain"),
    ]
    steady = validated(tmp_path / "steady", honest, honest)
    assert headline_metric([hacked, steady]) == headline_metric([steady, hacked]) == "val/acc"


def test_a_last_validation_with_no_score_leaves_the_change_until_the_one_before(tmp_path):
    run = validated(tmp_path, graded(0.2), graded(0.8), [answer(n, None) for n in range(30)])
    assert (changes_of(run)[0].steps, headline_metric([run])) == ((0, 1), "val/score")


@pytest.mark.parametrize(("problems", "verdict"), [(5, "within noise"), (6, "a gain")])
def test_the_same_change_on_every_problem_is_judged_by_a_sign_test(tmp_path, problems, verdict):
    run = validated(tmp_path, *([answer(n, score) for n in range(problems)] for score in (0.2, 0.3)))
    assert changes_of(run)[0].verdict == verdict


def test_a_role_that_is_graded_a_varying_number_of_times_has_its_value_inside_its_interval(tmp_path):
    episodes = [answer(n, 1.0) if n % 2 else answer(n, 0.0, tries=[0, 0, 0]) for n in range(100)]
    table = summary_of(validated(tmp_path, episodes), cached_reader())["validation"]["rows"]
    assert {name["note"]: (cell["text"], cell["note"]) for name, cell in table} == {
        "val/acc": ("50.0%", "[40.4%, 59.6%]"),
        "val/role/solver/acc": ("20.0%", "[14.5%, 27.0%]"),
    }


def test_the_interval_of_a_role_that_retries_covers_the_truth():
    rng, covered = random.Random(0), 0
    for _ in range(1000):
        # Half of the problems take one attempt that is right at 0.8, and half take four that are right at 0.1.
        kinds = [rng.choice([(1, 0.8), (4, 0.1)]) for _ in range(60)]
        values = {str(n): [rng.random() < p for _ in range(count)] for n, (count, p) in enumerate(kinds)}
        estimate = estimate_of("val/role/solver/acc", values)
        covered += estimate.low < (0.8 + 0.4) / 5 < estimate.high
    assert 925 < covered < 985


def test_every_logged_mean_is_its_estimates_and_lies_in_its_interval():
    rng = random.Random(1)
    for _ in range(200):
        problems = [Problem("Q", id=str(n), source=rng.choice("xy"), file=rng.choice("ab")) for n in range(6)]
        scores = rng.choice([[0.0, 1.0], [0.0, 0.3, 1.0], [1234.5, -7.0]])
        episodes = [
            answer(rng.choice(problems), rng.choice(scores), tries=rng.choices([0, 1], k=rng.randrange(4)))
            for _ in range(rng.randint(1, 15))
        ]
        logged = validation_metrics(episodes)
        estimates = Measured(episodes, "val").estimates()
        for metric, estimate in estimates.items():
            assert estimate.low <= estimate.mean == logged[metric] <= estimate.high, metric
        assert team_result("team", episodes).estimates["score"] == estimates["val/score"]


def test_in_pass_at_1_a_problem_counts_once_however_many_of_its_episodes_are_left():
    assert validation_metrics([answer("easy", 1.0)] * 3 + [answer("hard", 0.0)])["val/acc"] == 0.5


def test_a_payoffs_interval_stays_within_the_stakes():
    estimate = estimate_of("val/seat/first/payoff", {"0": [2], "1": [-1], "2": [2]})
    assert (estimate.low, estimate.mean, estimate.high) == (-2, 1, 2)


def test_the_mean_of_files_has_an_interval_that_covers_the_truth():
    rng, covered = random.Random(2), 0
    for _ in range(1000):
        files = [{str(n): [rng.random() < p] for n in range(size)} for size, p in ((30, 0.1), (200, 0.8), (40, 0.6))]
        mean = mean_of_estimates([estimate_of("acc", values) for values in files])
        covered += mean.low < 0.5 < mean.high
    assert 925 < covered < 985


def three_files():
    sets = {"aime.csv": ("math", 10, 1), "gsm8k.csv": ("math", 40, 30), "nq.csv": ("openai/qa", 10, 5)}
    return [
        answer(Problem("Q", id=f"{file}{n}", source=source, file=file), float(n < right))
        for file, (source, size, right) in sets.items()
        for n in range(size)
    ]


def test_validation_and_eval_give_the_same_row_for_each_file_and_source_and_for_their_mean(tmp_path):
    episodes = three_files()
    run = validated(tmp_path, episodes)
    head, *lines = validation_lines(run, run.read_metrics()[0])
    assert head == "validation at step 0: val/acc 60.0% [47.4%, 71.4%] over 60 episodes"
    rows = [line.replace(" acc ", " ").split() for line in lines]
    assert [" ".join(row[:-2]) for row in rows] == [
        "file aime.csv 10.0%",
        "file gsm8k.csv 75.0%",
        "file nq.csv 50.0%",
        "mean of files 45.0%",
        "source math 62.0%",
        "source openai/qa 50.0%",
        "mean of sources 56.0%",
    ]
    team = team_result("team", episodes)
    table = results_table([team], breakdowns_of(episodes, team.reward), [], team.measures).splitlines()[2:]
    assert [line.split()[: len(row)] for line, row in zip(table, rows, strict=True)] == rows


def test_a_file_with_no_score_is_named_and_there_is_no_mean_of_the_others(capsys):
    episodes = [
        replace(each, grade=Grade(None, False)) if each.problem.file == "nq.csv" else each for each in three_files()
    ]
    files, _ = breakdowns_of(episodes, team_result("team", episodes).reward)
    assert (list(files.results), files.mean) == (["aime.csv", "gsm8k.csv"], {})
    assert "val/mean_of_files/acc" not in validation_metrics(episodes)
    failed = [replace(each, failure=Failure("KeyError", "")) if each.grade.score is None else each for each in episodes]
    assert "val/mean_of_files/acc" not in validation_metrics(failed)
    assert "the file nq.csv has no episode with a score" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("paths", "specs", "names"),
    [
        (["a/test.jsonl", "b/test.jsonl", "b/hard.jsonl"], None, ["a/test.jsonl", "b/test.jsonl", "hard.jsonl"]),
        (["x.jsonl", "y.jsonl"], ["*.jsonl"], ["x.jsonl", "y.jsonl"]),
        (["test-00000-of-00002.jsonl", "test-00001-of-00002.jsonl"], ["*.jsonl"], ["", ""]),
        (["set/test_a.jsonl", "set/test_b.jsonl", "x.jsonl"], ["set", "x.jsonl"], ["set", "set", "x.jsonl"]),
        (["one.jsonl"], None, [""]),
    ],
)
def test_files_get_short_names_and_a_data_sets_shards_share_one(tmp_path, monkeypatch, paths, specs, names):
    monkeypatch.chdir(tmp_path)
    for path in map(tmp_path.joinpath, paths):
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"question": path.name, "answer": 1}) + "\n")
    assert [problem.file for problem in read_problems(specs or paths)] == names


def test_a_limit_is_shared_among_the_files():
    problems = [episode.problem for episode in three_files()]
    kept = first_of_each_file(problems, 35)
    assert [sum(problem.file == file for problem in kept) for file in ("aime.csv", "gsm8k.csv")] == [10, 15]
    assert kept == [problem for problem in problems if problem in kept]
    assert first_of_each_file(problems[10:50], 5) == problems[10:15]
