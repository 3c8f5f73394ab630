"""`verl-arena compare`, its statistics, and a run's own paired change."""

import json
import math
import random
import re

import pytest
from omegaconf import OmegaConf
from scipy import stats

from verl_arena import Grade, Problem, Turn
from verl_arena.hydra_config.compose import compose
from verl_arena.results.change import changes_of
from verl_arena.results.comparison import Arm, Comparison
from verl_arena.results.intervals import detectable_gap, limits_of, mean_of
from verl_arena.storage.run_folder import RunFolder
from verl_arena.tools.main import main
from verl_arena.types.episode import Episode

HOSTILE = "<script>alert(1)</script> $x^$"


@pytest.fixture(scope="module")
def template():
    config = OmegaConf.to_container(compose(["+recipe=agon", "hardware=cpu", "trainer.total_training_steps=2"]))
    del config["hydra"]
    config["trainer"] |= {"experiment_name": "agon-demo", "v1": {}}
    return config


@pytest.fixture
def make(template, tmp_path, monkeypatch):
    """A run that began at 0.5, and spent 100 tokens a step."""
    monkeypatch.chdir(tmp_path)
    names = iter(range(100))

    def make(seed, score, *overrides, steps=2, tokens=100):
        run = RunFolder(tmp_path / f"run-{next(names)}")
        config = OmegaConf.create(template)
        config.merge_with_dotlist([f"arena.seed={seed}", f"trainer.default_local_dir={run.path}", *overrides])
        run.append_metrics(0, {"val/acc": 0.5})
        for step in range(1, steps + 1):
            run.append_metrics(step, {"count/tokens": tokens, "train/score": 0.1 * step, "val/acc": score})
        OmegaConf.save(config, run.config)
        return str(run.path)

    return make


def compare(*arguments):
    main(["compare", *arguments])
    with open("comparison.json") as file:
        return json.load(file)


def test_arms_are_found_by_config_and_paired_by_seed_in_any_order(make, capsys):
    low, high = {1: 0.2, 2: 0.5, 3: 0.8}, {3: 0.9, 1: 0.31, 2: 0.62}
    runs = [make(*pair) for pair in low.items()] + [make(*pair, "arena.recipe.hide=statement") for pair in high.items()]
    found = compare(*runs)

    assert found["arms"] == {
        "agon-demo hide=everywhere": [0.2, 0.5, 0.8],
        "agon-demo hide=statement": [0.31, 0.62, 0.9],
    }
    assert list(found["tokens"].values()) == [[200] * 3] * 2
    (difference,) = found["differences"]
    expected = stats.ttest_rel([0.31, 0.62, 0.9], [0.2, 0.5, 0.8]).confidence_interval()
    assert (difference["low"], difference["high"]) == pytest.approx(tuple(expected))
    assert difference["verdict"] == "higher"
    assert found["means"]["agon-demo hide=everywhere"] == {"mean": 0.5, "low": 0, "high": 1}
    assert [gain["verdict"] for gain in found["gains"]] == ["within noise"] * 2
    assert "+0.110  [+0.085, +0.135]" in capsys.readouterr().out


def test_no_interval_is_claimed_from_one_seed_or_from_seeds_that_agree_exactly(make):
    found = compare(make(1, 0.25), make(2, 0.5), make(1, 0.5, "arena.arm=b"), make(2, 0.75, "arena.arm=b"))
    assert found["differences"][0]["verdict"] == "the same in every seed"
    found = compare(make(1, 0.2), make(1, 0.9, "arena.arm=b"))
    assert (found["differences"][0]["verdict"], found["differences"][0]["low"]) == ("one seed", None)


def test_what_makes_a_comparison_unfair_is_said(make):
    found = compare(
        make(1, 0.2, "arena.token_budget=900"), make(2, 0.9, "arena.arm=b", tokens=300), make(3, 1, steps=1)
    )
    notes = " ".join(found["notes"])
    for text in ("run-2 has not finished", "ran out of steps before tokens", "share no seed", "3.0 times the tokens"):
        assert text in notes


def test_a_budget_may_end_seeds_at_different_steps_and_names_stay_text_on_the_page(make, tmp_path):
    own = ["arena.token_budget=200", "trainer.total_training_steps=9", f"arena.arm='{HOSTILE}'"]
    found = compare(make(1, 0.2, *own), make(2, 0.4, *own, steps=4, tokens=50))
    assert found["arms"] == {HOSTILE: [0.2, 0.4]}
    page = (tmp_path / "comparison.html").read_text()
    assert "<script>alert" not in page
    ((name, curve),) = json.loads(re.search(r'"application/json">(.*)</script>', page)[1])["curves"]["val/acc"]
    assert name == HOSTILE
    assert [(point["step"], point["tokens"]) for point in curve] == [(0, 0), (1, 75), (3, 200)]


def test_mistakes_are_named(make, tmp_path):
    for arguments, message in [
        ([make(1, 0.2), make(1, 0.3)], "are both seed 1"),
        ([make(1, 0.2), "--metric", "val/ac"], "never logged val/ac. Did you mean 'val/acc'"),
        ([make(1, 0.2, steps=1)], "no finished run"),
        ([str(tmp_path)], "is not a run folder"),
    ]:
        with pytest.raises(SystemExit, match=message):
            compare(*arguments)


@pytest.mark.parametrize("seeds", [2, 3, 8, 40])
def test_the_detectable_gap_is_detected_four_times_in_five(seeds):
    differences = stats.zscore(range(seeds), ddof=1).tolist()
    draws = stats.norm(detectable_gap(differences), 1).rvs((4000, seeds), random_state=0)
    assert (stats.ttest_1samp(draws, 0, axis=1).pvalue < 0.05).mean() == pytest.approx(0.8, abs=0.025)


def test_an_interval_stays_within_its_metrics_range():
    rng = random.Random(0)
    for low, high in [(0, 1), (-1, 1), (0, math.inf)] * 30:
        values = [rng.uniform(low, min(high, 50)) for _ in range(rng.randint(1, 4))]
        estimate = mean_of(values, limits_of("val/acc", values))
        assert low <= estimate.low <= estimate.mean <= estimate.high <= high


def test_payoffs_that_happen_to_be_positive_do_not_pass_for_a_sure_win():
    arm = Arm("league", {seed: [{"step": 1, "val/payoff": payoff}] for seed, payoff in enumerate([0.01, 0.02, 0.3])})
    assert Comparison([arm], "val/payoff").mean(arm).low == pytest.approx(-0.299, abs=1e-3)


def validated(run, step, right, problems=range(40)):
    grades = {str(n): Grade(float(n % 40 < right), n % 40 < right) for n in problems}
    turn = Turn("solver", "7")
    run.write_episodes("val", step, [Episode(Problem("", id=n), 0, [turn], turn, grades[n]) for n in grades])


@pytest.mark.parametrize(("right", "verdict"), [(22, "within noise"), (32, "a gain"), (8, "a loss")])
def test_a_runs_change_is_paired_by_problem(tmp_path, right, verdict):
    run = RunFolder(tmp_path)
    validated(run, 0, 40, problems=range(100, 140))
    assert changes_of(run) == []
    validated(run, 2, 20)
    validated(run, 10, right)
    (change,) = changes_of(run)
    assert change.line.startswith(f"change since step 2: val/acc {2.5 * (right - 20):+.1f} points [")
    assert change.line.endswith(f"paired over 40 problems: {verdict}")
