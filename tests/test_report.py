"""The top of a run's page, its curves, and the comparison's page, in a real browser."""

import asyncio
import json
import random
from dataclasses import replace
from statistics import pstdev

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from tests.browser import HOSTILE
from tests.support import scripted_arena, settings, train
from tests.test_blame import BY_FUNCTIONS, arena_of, clumsy
from tests.test_estimates import answer, validated
from tests.test_games import game
from verl_arena import Problem
from verl_arena.results import meanings
from verl_arena.results.comparison import Arm, Comparison
from verl_arena.results.comparison_page import write_comparison
from verl_arena.results.metrics import training_metrics, validation_metrics
from verl_arena.results.ratings import Ratings
from verl_arena.storage.run_folder import RunFolder
from verl_arena.tools.main import main


def logged(folder, by_step):
    run = RunFolder(folder)
    for step, episodes in by_step.items():
        run.write_episodes("train", step, episodes)
        run.append_metrics(step, training_metrics(episodes))
    return run


def blamed_run(folder):
    """Three steps of 12 episodes with Shapley credit and blame. Every text that a user controls is hostile."""
    arena = arena_of(lambda *given: f"{HOSTILE} {clumsy(*given)}", {"name": "shapley", "blame": BY_FUNCTIONS})
    problems = [Problem(HOSTILE, "7", name, extra={HOSTILE: HOSTILE}, file=name + HOSTILE) for name in "pqr"]
    played = {step: [each for p in problems for each in train(arena, p, samples=4, step=step)] for step in (1, 2, 3)}
    run = logged(folder, played)
    run.write_episodes("val", 3, played[3])
    run.append_metrics(3, validation_metrics(played[3]) | {HOSTILE: 1.0, "never": float("nan")})
    run.played = played
    return run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return blamed_run(tmp_path_factory.mktemp("report"))


def test_a_run_with_replays_shows_each_roles_credit_with_its_interval(browser, run):
    browser.report(run.path)
    assert {"acc", "reward", "credit", "blame/role", "cost/generations", HOSTILE} <= set(browser.texts("figure h3"))
    last = run.read_metrics()[2]
    roles = [turn.role for turn in run.played[3][0].turns]
    table = browser.rows("Credit by role")
    assert list(table) == [f"{role} credit/{role}" for role in roles]
    for role, (_, credit, first_errors) in zip(roles, table.values(), strict=True):
        assert credit.startswith(f"{last[f'credit/{role}']:+.3f} [")
        assert first_errors.startswith(f"{last[f'blame/role/{role}']:.0%} [")
    assert f"file p{HOSTILE} val/file/p{HOSTILE}/acc" in browser.rows("Validation")
    browser.check_values_lie_in_their_intervals()
    browser.check_clean()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_nothing_is_cut_off_on_a_phone_and_nothing_is_loaded(browser, run, scheme):
    with browser.screen(390, scheme):
        browser.report(run.path)
        browser.check_fits(390)
        boxes = "[...document.querySelectorAll('.turn, figure, canvas, td')]"
        assert max(browser.execute_script(f"return {boxes}.map((box) => box.getBoundingClientRect().right)")) <= 390
        assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
        browser.press("a.group")
        browser.check_fits(390)


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    for command in ("report", "view"):
        with pytest.raises(SystemExit, match="not a run folder"):
            main([command, str(tmp_path)])


def test_a_run_with_no_finished_step_says_so(browser, tmp_path):
    (tmp_path / "metrics.jsonl").touch()
    browser.report(tmp_path)
    assert browser.texts("#verdict, #count") == [
        "No training step has finished yet.",
        "No episode has been logged yet.",
    ]
    browser.report(validated(tmp_path, [answer(n, float(n < 8)) for n in range(10)]).path)
    assert browser.texts("#verdict") == [
        "No training step has finished yet. val/acc is 80.0% [49.0%, 94.3%] at step 0."
    ]
    assert browser.texts("#count") == ["10 of 10 episodes"]
    browser.check_clean()


def test_a_games_report_shows_payoffs_the_matrix_and_the_rating_by_step(browser, tmp_path):
    run = logged(tmp_path, {20: train(game(), Problem("What is 20 + 5?", 25), samples=2)})
    margins = {("base", "@10"): [-1, 1], ("base", "@20"): [-2, -2], ("@10", "@20"): [-1, 0]}
    run.ratings.mkdir()
    rated = Ratings.fit(["base", "@10", "@20"], margins).to_json() | {"deals": 2}
    (run.ratings / "step_20.json").write_text(json.dumps(rated))
    browser.report(tmp_path)
    assert browser.rows("Ratings")["@20"][1:] == ["100% +2", "75% +0.5", "-"]
    assert {"train/seat payoff", "train/seat win", "rating by step, against the base"} <= set(
        browser.texts("figure h3")
    )
    assert browser.texts(".head > .tag") == ["first won"] * 2
    assert browser.texts(".head > .facts")[0].endswith("self-play · first +55 · second -55")
    assert browser.texts("article:first-child .turn h3")[:2] == ["Move 1: first (a)", "Move 2: second (b)"]
    assert browser.texts(".expected, .problem") == []


def test_validation_has_intervals_by_role_and_a_role_above_the_team_is_pointed_out(browser, tmp_path):
    def script(policy, prompt, seed):
        return "#### 7" if policy == "a" or "Q0" in prompt else "#### 8"

    roles = {"drafter": {"policy": "a"}, "challenger": {"policy": "b", "prompt": "{problem} {summary}"}}
    arena = scripted_arena(script, settings(roles=roles, recipe={"name": "verl_arena.recipes.agon.Agon"}))
    seating = arena.settings.seating(0)
    episodes = [asyncio.run(arena.validate(Problem(f"Q{n}", "7", str(n)), 1, seating))[0] for n in range(8)]
    browser.report(validated(tmp_path, episodes, episodes).path)
    assert browser.texts("#verdict")[0].startswith("val/acc shows no clear change, from 12.5% at step 0 to 12.5% at")
    assert browser.texts("#tables td:last-child")[:2] == ["12.5% [2.2%, 47.1%]", "100.0% [67.6%, 100.0%]"]
    assert "the drafter alone is correct more often than the team: +87.5 points" in browser.texts(".remark")[0]
    assert "challenger 12.5% [2.24%, 47.09%]" in browser.figure("validation acc by role").text
    assert browser.drawn("acc", "chart.data.datasets.map((own) => own.fill ?? null)") == [None, "+1", False]
    assert meanings.UNKNOWN not in browser.texts(".meaning")


def test_a_seating_keeps_its_interval_when_its_roles_speak_in_another_order(browser, tmp_path):
    episodes = [
        replace(answer(n, float(n < right)), seating=name)
        for name, right in (("a-b", 8), ("b-a", 1))
        for n in range(10)
    ]
    browser.report(validated(tmp_path, episodes).path)
    assert browser.rows("Validation")["with the policies in the order a-b val/seating/a-b/acc"] == [
        "80.0% [49.0%, 94.3%]"
    ]


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    run, rng = RunFolder(tmp_path_factory.mktemp("long")), random.Random(0)
    for step in range(1, 2001):
        equal = {f"policy/p{n:02}/reward": 0.5 for n in range(11)}
        noisy = {"policy/a/entropy": rng.gauss(1, 0.2), "policy/b/entropy": rng.gauss(1.1, 0.2)}
        run.append_metrics(step, {"policy/a/grad_norm": 40 if step == 1234 else 0.5123, **equal, **noisy})
    return run


def test_a_long_runs_spike_keeps_its_height_and_is_read_by_keyboard_pointer_and_touch(browser, long_run):
    browser.report(long_run.path)
    chart = browser.figure("grad_norm")
    plot, caption = chart.find_element("class name", "plot"), chart.find_element("tag name", "figcaption")
    assert browser.drawn("grad_norm", "chart.scales.x.ticks.map((tick) => tick.value)") == [0, 500, 1000, 1500, 2000]
    assert browser.drawn("grad_norm", "chart.scales.y.ticks.map((tick) => tick.label).join()") == "0,10,20,30,40"
    plot.send_keys(Keys.HOME, *[Keys.PAGE_UP] * 25, *[Keys.LEFT] * 17)
    assert caption.text == "step 1234\na 40"

    ActionChains(browser).move_to_element(plot).perform()
    pointed = int(caption.text.split()[1])
    assert 700 < pointed < 1100 and caption.text.endswith("a 0.5123")
    box = browser.execute_script("return arguments[0].getBoundingClientRect().toJSON()", plot)
    for kind, points in (("touchStart", [{"x": box["right"] - 20, "y": box["top"] + 50}]), ("touchEnd", [])):
        browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert int(caption.text.split()[1]) > 1700
    browser.check_clean()


def test_noisy_curves_can_be_enlarged_smoothed_and_hidden(browser, long_run):
    browser.report(long_run.path)
    chart = browser.figure("entropy")
    chart.find_element("class name", "enlarge").send_keys(Keys.ENTER)
    size = chart.find_element("tag name", "canvas").size
    assert size["width"] > 1200
    assert size["height"] > 400

    def curves():
        named = "chart.data.datasets.filter(({label}) => label)"
        return dict(browser.drawn("entropy", f"{named}.map(({{label, data}}) => [label, data.map(({{y}}) => y)])"))

    assert max(curves()["a"]) > min(curves()["b"])
    Select(chart.find_element("tag name", "select")).select_by_visible_text("mean of 251")
    assert max(curves()["a"]) < min(curves()["b"])
    assert pstdev(curves()["a"]) < 0.02

    chart.find_element("class name", "line").send_keys(Keys.ENTER)
    assert list(curves()) == ["b"]
    assert browser.switch_to.active_element.get_attribute("aria-pressed") == "false"


def test_every_curve_has_its_own_colour_and_equal_ones_show(browser, long_run):
    browser.report(long_run.path)
    styles = browser.drawn("reward", "chart.data.datasets.map((own) => [own.borderColor, own.borderWidth])")
    assert len({colour for colour, _ in styles}) == 11 and styles[-2][1] > styles[-1][1]
    assert "p01 0.5 equal to p00" in browser.figure("reward").text


def test_failed_episodes_are_pointed_out_and_drawn_only_if_there_were_any(browser, tmp_path):
    run = RunFolder(tmp_path)
    run.append_metrics(1, {"count/episodes": 8, "count/failed_episodes": 0})
    browser.report(tmp_path)
    assert browser.texts("header .remark, figure h3") == []
    run.append_metrics(2, {"count/episodes": 5, "count/failed_episodes": 3})
    browser.report(tmp_path)
    assert browser.texts(".remark")[0].startswith("3 of 16 training episodes failed")
    assert browser.texts("figure h3") == ["failed_episodes"]


def arm(name, *scores):
    ends = ({"step": 2, "val/acc": score, "count/tokens": 300} for score in scores)
    return Arm(name, {seed: [{"step": 0, "val/acc": 0.5}, end] for seed, end in enumerate(ends, 1)})


def test_a_comparison_draws_each_arm_by_tokens_and_by_step_and_its_names_stay_text(browser, tmp_path):
    arms = [arm(HOSTILE, 0.5, 0.7), arm("plain", 0.2, 0.3)]
    _, page = write_comparison(Comparison(arms, "val/acc", claim=HOSTILE), tmp_path / "gap.json")
    browser.visit(page.as_uri())
    assert (browser.title, browser.texts("#name")) == ("Comparison", [f"Claim: {HOSTILE}"])
    assert browser.rows("Differences, paired by seed")[f"plain minus {HOSTILE}"][:2] == ["within noise", "-0.350"]
    assert browser.rows("Arms")["plain"][-1] == "1: 0.200, 2: 0.300"
    assert browser.texts("figure h3") == ["val/acc by tokens", "val/acc by step"]
    last = browser.drawn("val/acc by tokens", "chart.data.datasets[0].data.at(-1)")
    assert last == pytest.approx({"x": 300, "y": 0.6})
    assert "tokens 300" in browser.figure("val/acc by tokens").text
    browser.check_clean()


@pytest.mark.parametrize(("width", "scheme"), [(390, "light"), (1280, "light"), (390, "dark"), (1280, "dark")])
def test_a_comparisons_verdict_shows_at_any_width_with_long_names_and_in_the_dark(browser, tmp_path, width, scheme):
    long = "agon_cooperative actor_rollout_ref.actor.optim.lr=0.00001 arena.recipe.weights.conversion=" + "2" * 40
    arms = [arm(f"{long} a", 0.5, 0.51, 0.52), arm(f"{long} b", 0.7, 0.72, 0.71)]
    _, page = write_comparison(Comparison(arms, "val/acc"), tmp_path / "gap.json")
    with browser.screen(width, scheme):
        browser.visit(page.as_uri())
        browser.check_fits(width)
        assert browser.texts("#verdict")[0].startswith(f"In val/acc, {long} b is higher than {long} a (+0.200 [")
        cells = browser.find_elements("css selector", "td, .seed")
        assert max(cell.rect["x"] + cell.rect["width"] for cell in cells) <= width
        assert min(float(cell.value_of_css_property("font-size")[:-2]) for cell in cells) >= 12
        background = browser.find_element("tag name", "body").value_of_css_property("background-color")
        assert (int(background.removeprefix("rgba(").partition(",")[0]) < 50) == (scheme == "dark")


@pytest.mark.parametrize(
    ("arms", "verdict"),
    [
        ([arm("a", 0.5), arm("b", 0.75)], "In val/acc, b minus a is +0.250 on one seed, which settles nothing."),
        ([arm("a", 0.5, 0.6), arm("b", 0.6, 0.7)], "In val/acc, b minus a is +0.100 in all 2 seeds."),
        ([arm("a", 0.2, 0.21, 0.22)], "In val/acc, a is lower than its start (-0.290 [-0.315, -0.265], 3 seeds)."),
        (
            [arm("a", 0.5, 0.6), arm("b", 0.6, 0.5), arm("c", 0.6, 0.7), arm("d", 0.4, 0.7)],
            "In val/acc, c minus a is +0.100 in all 2 seeds; b and d show no clear difference from a.",
        ),
        (
            [arm("a", 0.5, 0.6), arm("b", 0.6, 0.5)],
            "In val/acc, b shows no clear difference from a (+0.000 [-1.000, +1.000], 2 seeds).",
        ),
    ],
)
def test_a_comparisons_verdict_claims_no_more_than_its_seeds_show(arms, verdict):
    assert Comparison(arms, "val/acc").verdict() == verdict
