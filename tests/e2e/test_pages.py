"""The console, `eval`, the report and the comparison of real runs: a graded reward, and a retry loop."""

import json
import re

import pytest

from tests.browser import viewing
from tests.e2e.runs import finish, launch_study, lines, steps, write_problems
from verl_arena.tools.main import main

pytestmark = [pytest.mark.e2e, pytest.mark.pages]
SIZES = {"easy": 4, "hard": 6, "long": 10}
ARMS = {
    "frozen": {"recipe": "graded", "overrides": ["actor_rollout_ref.actor.optim.lr=1e-9"]},
    "graded": {"recipe": "graded"},
    "retry": {"recipe": "retry"},
}


@pytest.fixture(scope="module")
def study(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    for name, size in SIZES.items():
        rows = [{"question": f"{name} {n}?", "answer": 10 + n, "extra_info": {"level": name}} for n in range(size)]
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    overrides = [
        "hardware=cpu",
        f"actor_rollout_ref.model.path={tiny}",
        f"data.train_files={write_problems(folder / 'train.jsonl', 12)}",
        f"data.val_files=[{','.join(str(folder / f'{name}.jsonl') for name in SIZES)}]",
    ]
    done = finish(launch_study(folder, overrides, ARMS, seeds=(1, 2, 3)), folder)
    return folder / "runs/mine", done.stdout


def test_a_graded_rewards_gain_is_the_reports_first_sentence(study, browser):
    run = study[0] / "arms/graded/seed-1"
    first, last = lines(run / "metrics.jsonl")[0], steps(run)[-1]
    assert first["val/acc"] == last["val/acc"] == 0
    browser.report(run)
    (verdict,) = browser.texts("#verdict")
    assert verdict.startswith(f"val/score rose from {first['val/score']:.3f} at step 0 to {last['val/score']:.3f} at")
    assert verdict.endswith("paired over 20 problems: a gain.")
    table = browser.rows("Validation")
    assert table["mean of files val/mean_of_files/score"][1].startswith(f"{last['val/mean_of_files/score']:.3f} [")
    assert {f"file {name}.jsonl val/file/{name}.jsonl/score" for name in SIZES} < table.keys()
    browser.check_values_lie_in_their_intervals()

    browser.choose(step="val 12", source="hard.jsonl")
    assert browser.texts(".extra") == ['extra_info: {"level":"hard"}'] * 12
    browser.check_clean()


def test_eval_scores_three_files_in_one_command_as_validation_did(study, tmp_path, capsys):
    run = study[0] / "arms/graded/seed-1"
    main(["eval", str(run), "--against", "start", "--output", str(tmp_path / "eval.json")])
    results, last = json.loads((tmp_path / "eval.json").read_text())["runs"][0], steps(run)[-1]
    by_file = {result["name"]: result["score"]["mean"] for result in results["files"]}
    assert by_file == pytest.approx({f"{name}.jsonl": last[f"val/file/{name}.jsonl/score"] for name in SIZES})
    assert results["mean_of_files"]["score"]["mean"] == pytest.approx(last["val/mean_of_files/score"])
    assert re.search(r"minus its start: score \+0\.\d+ \[\+", capsys.readouterr().out)


def test_a_retry_loops_values_lie_in_their_intervals_and_its_failures_can_be_read(study, browser):
    run = study[0] / "arms/retry/seed-1"
    assert len({len(episode["turns"]) for episode in lines(run / "episodes/val_000003.jsonl.gz")}) > 2
    with viewing(run) as address:
        browser.visit(address)
        share = steps(run)[-1]["val/role/solver/acc"]
        assert browser.rows("Validation")["the solver's own answers val/role/solver/acc"][1].startswith(
            f"{share:.1%} ["
        )
        assert list(browser.rows("Credit by role")) == ["solver credit/solver"]
        browser.check_values_lie_in_their_intervals()

        browser.choose(step="all", outcome="failed")
        tracebacks = browser.texts(".failure")
        assert len(tracebacks) == 8
        assert all("KeyError: '<b>not this problem</b>'" in text for text in tracebacks)
        browser.check_clean()


@pytest.mark.parametrize(("width", "scheme"), [(390, "dark"), (1280, "light")])
def test_the_studys_comparison_leads_with_the_graded_score_and_shows_each_seed(study, browser, width, scheme):
    folder, printed = study
    with browser.screen(width, scheme):
        browser.visit((folder / "comparison.html").as_uri())
        browser.check_fits(width)
    (verdict,) = browser.texts("#verdict")
    assert verdict.startswith("In val/score, graded is higher than frozen (+0.")
    assert verdict in printed
    scores = {seed: steps(folder / f"arms/graded/seed-{seed}")[-1]["val/score"] for seed in (1, 2, 3)}
    assert browser.rows("Arms")["graded"][-1] == ", ".join(f"{seed}: {score:.3f}" for seed, score in scores.items())
    assert len(browser.texts(".seed")) == 9
    browser.check_clean()
