"""The report, in a real browser."""

import asyncio
import json
import os
import shutil
from dataclasses import replace

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from tests.gateway import arena_for, play_one
from tests.support import scripted_arena, settings, train
from tests.test_blame import BY_FUNCTIONS, arena_of, clumsy
from tests.test_games import game
from tests.test_gateway_turns import ODD_CALL, calling, look_up
from tests.test_tools import add, user_of
from verl_arena import Problem
from verl_arena.results import meanings
from verl_arena.results.comparison import Arm, Comparison
from verl_arena.results.comparison_page import write_comparison
from verl_arena.results.metrics import training_metrics, validation_metrics
from verl_arena.results.ratings import Ratings
from verl_arena.results.report import episodes as sampling
from verl_arena.storage.run_folder import RunFolder
from verl_arena.tools.main import main

HOSTILE = "</script><img src=x onerror=\"document.title='owned'\"><!-- @SCRIPT@ &amp; \u2028"
QUIET = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"


@pytest.fixture(scope="module")
def browser():
    driver, chromium = shutil.which("chromedriver"), shutil.which("chromium") or shutil.which("google-chrome")
    if not (driver and chromium):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = [
        *QUIET.split(),
        "--window-size=1400,900",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    for flag in flags + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = RunFolder(tmp_path_factory.mktemp("report"))
    arena = arena_of(lambda *given: f"{HOSTILE} {clumsy(*given)}", {"name": "shapley", "blame": BY_FUNCTIONS})
    run.played = {step: train(arena, Problem(HOSTILE, "7", "p"), samples=12, step=step) for step in (1, 2, 3)}
    for step, episodes in run.played.items():
        run.write_episodes("train", step, episodes)
        run.append_metrics(step, training_metrics(episodes) | {HOSTILE: 1.0, "never": float("nan")})
    return run


def texts(browser, selector):
    return [element.get_attribute("textContent") for element in browser.find_elements("css selector", selector)]


def opened(browser, run, place=""):
    main(["report", str(run.path)])
    browser.get("about:blank")
    browser.get(run.report.as_uri() + place)


def figure(browser, title):
    return browser.find_element("xpath", f"//figure[h3='{title}']")


def drawn(browser, title, expression):
    """Of the chart library's own object, which the expression knows as `chart`."""
    canvas = figure(browser, title).find_element("tag name", "canvas")
    return browser.execute_script(f"const chart = Chart.getChart(arguments[0]); return {expression}", canvas)


def test_curves_filters_and_marks_and_text_that_stays_text(browser, run):
    opened(browser, run)
    assert {"acc", "reward", "credit", "blame/role", "cost/generations", HOSTILE} <= set(texts(browser, "figure h3"))
    assert len(texts(browser, "article")) == 12 and not browser.find_element("id", "sampled").is_displayed()
    Select(browser.find_element("id", "step")).select_by_visible_text("train 2")
    Select(browser.find_element("id", "outcome")).select_by_visible_text("wrong")
    wrong = [episode for episode in run.played[2] if not episode.grade.correct]
    assert texts(browser, "#count") == [f"{len(wrong)} of 36 episodes"]
    assert texts(browser, "article > .turns .said") == [turn.text for episode in wrong for turn in episode.turns]
    blamed = [turn.role for episode in wrong for turn in episode.turns if turn.notes.get("first_error")]
    assert texts(browser, ".turn.first_error h3") == blamed != []
    cards = browser.find_elements("css selector", "article:first-child > .turns > .turn")
    assert len({card.location["y"] for card in cards}) == 1 and "(credit " in cards[0].text
    assert not texts(browser, "img") and browser.title == run.path.name and browser.get_log("browser") == []


def test_a_long_run_is_sampled_and_says_so(browser, run, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_FILES", 2)
    monkeypatch.setattr(sampling, "MAX_EPISODES", 10)
    main(["report", str(run.path), "--output", str(tmp_path / "short.html")])
    browser.get((tmp_path / "short.html").as_uri())
    assert browser.find_element("id", "sampled").text.startswith("This is a sample: 10 episodes from 2 of 3 logs,")
    assert texts(browser, "#step option") == ["all", "train 1", "train 3"]


def test_a_teams_overlong_episode_is_tagged_as_such(browser, run, tmp_path):
    other = RunFolder(tmp_path)
    other.write_episodes("train", 1, [replace(run.played[1][0], ending="overlong")])
    other.append_metrics(1, {"count/overlong_games": 1, "count/illegal_moves": 0})
    opened(browser, other)
    assert texts(browser, "article > .tag") == ["overlong"]
    assert drawn(browser, "count", "chart.data.datasets.map(({label}) => label)") == ["overlong_games"]


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="not a run folder"):
        main(["report", str(tmp_path)])


def test_a_games_report_shows_payoffs_the_matrix_and_the_rating_by_step(browser, tmp_path):
    run, episodes = RunFolder(tmp_path), train(game(), samples=2)
    run.write_episodes("train", 20, episodes)
    run.append_metrics(20, training_metrics(episodes))
    margins = {("base", "@10"): [-1, 1], ("base", "@20"): [-2, -2], ("@10", "@20"): [-1, 0]}
    run.ratings.mkdir()
    rated = Ratings.fit(["base", "@10", "@20"], margins).to_json() | {"deals": 2}
    (run.ratings / "step_20.json").write_text(json.dumps(rated))
    opened(browser, run)
    assert texts(browser, "#ratings tr:last-child td")[1:] == ["100% +2", "75% +0.5", "-"]
    assert {"train/seat payoff", "train/seat win", "rating by step, against the base"} <= set(
        texts(browser, "figure h3")
    )
    assert texts(browser, "article > .tag") == ["first won"] * 2
    assert texts(browser, "article > .tag + span")[0].endswith("first +55, second -55")


def test_validation_has_intervals_by_role_and_a_role_above_the_team_is_pointed_out(browser, tmp_path):
    def script(policy, prompt, seed):
        return "#### 7" if policy == "a" or "Q0" in prompt else "#### 8"

    roles = {"drafter": {"policy": "a"}, "challenger": {"policy": "b", "prompt": "{problem} {summary}"}}
    arena = scripted_arena(script, settings(roles=roles, recipe={"name": "verl_arena.recipes.agon.Agon"}))
    run, seating = RunFolder(tmp_path), arena.settings.seating(0)
    for step in (0, 4):
        episodes = [asyncio.run(arena.validate(Problem(f"Q{n}", "7", str(n)), 1, seating))[0] for n in range(8)]
        run.write_episodes("val", step, episodes)
        run.append_metrics(step, validation_metrics({"a-b": episodes}))
    opened(browser, run)
    assert texts(browser, ".change")[0].endswith("within noise")
    assert texts(browser, "#scores td:last-child")[:2] == ["12.5% [2.2%, 47.1%]", "100.0% [67.6%, 100.0%]"]
    assert "the drafter alone is right more often than the team: +87.5 points" in texts(browser, ".remark")[0]
    assert "challenger 12.5% [2.24%, 47.1%]" in figure(browser, "validation acc by role").text
    assert drawn(browser, "acc", "chart.data.datasets.map((own) => own.fill ?? null)") == [None, "+1", False]
    assert meanings.UNKNOWN not in texts(browser, ".meaning")


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    run = RunFolder(tmp_path_factory.mktemp("long"))
    for step in range(1, 2001):
        equal = {f"policy/p{n:02}/reward": 0.5 for n in range(11)}
        run.append_metrics(step, {"policy/a/grad_norm": 40 if step == 1234 else 0.5123, **equal})
    return run


def test_a_long_runs_spike_keeps_its_height_and_is_read_by_keyboard_pointer_and_touch(browser, long_run):
    opened(browser, long_run)
    chart = figure(browser, "grad_norm")
    plot, caption = chart.find_element("class name", "plot"), chart.find_element("tag name", "figcaption")
    assert drawn(browser, "grad_norm", "chart.scales.x.ticks.map((tick) => tick.value)") == [0, 500, 1000, 1500, 2000]
    assert drawn(browser, "grad_norm", "chart.scales.y.ticks.map((tick) => tick.label)") == [
        "0",
        "10",
        "20",
        "30",
        "40",
    ]
    plot.send_keys(Keys.HOME, *[Keys.PAGE_UP] * 25, *[Keys.LEFT] * 17)
    assert caption.text == "step 1234\na 40"

    ActionChains(browser).move_to_element(plot).perform()
    pointed = int(caption.text.split()[1])
    assert 700 < pointed < 1100 and caption.text.endswith("a 0.5123")
    box = browser.execute_script("return arguments[0].getBoundingClientRect().toJSON()", plot)
    for kind, points in (("touchStart", [{"x": box["right"] - 20, "y": box["top"] + 50}]), ("touchEnd", [])):
        browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert int(caption.text.split()[1]) > 1700 and browser.get_log("browser") == []


def test_every_curve_has_its_own_colour_and_equal_ones_show(browser, long_run):
    opened(browser, long_run)
    styles = drawn(browser, "reward", "chart.data.datasets.map((own) => [own.borderColor, own.borderWidth])")
    assert len({colour for colour, _ in styles}) == 11 and styles[-2][1] > styles[-1][1]
    assert "p01 0.5 equal to p00" in figure(browser, "reward").text


def test_an_episode_has_a_link_and_the_address_keeps_the_filters(browser, run):
    opened(browser, run)
    Select(browser.find_element("id", "step")).select_by_visible_text("train 2")
    Select(browser.find_element("id", "outcome")).select_by_visible_text("wrong")
    wrong = texts(browser, ".link")
    assert texts(browser, ".expected") == ["expected: 7"] * len(wrong)
    browser.find_elements("class name", "link")[-1].click()
    browser.refresh()
    assert texts(browser, ".link") == wrong[-1:] and wrong[-1].startswith("train-2-")
    browser.back()
    assert texts(browser, ".link") == wrong and texts(browser, "option:checked") == ["train 2", "wrong"]
    browser.get("about:blank")
    browser.back()
    assert texts(browser, ".link") == wrong and texts(browser, "option:checked") == ["train 2", "wrong"]
    browser.back()
    assert len(texts(browser, ".link")) == 12 and texts(browser, "option:checked") == ["train 2", "all"]
    opened(browser, run, "#episode=train-9-1")
    assert texts(browser, "#count") == ["This report does not hold train-9-1."]


def test_show_more_leaves_open_prompts_open(browser, run):
    opened(browser, run, "#step=all")
    browser.find_element("tag name", "summary").click()
    browser.find_element("id", "more").click()
    assert (len(texts(browser, "article")), len(texts(browser, "details[open]"))) == (36, 1)


def test_search_reads_prompts_and_results_in_every_step_and_calls_are_shown(browser, tmp_path):
    run = RunFolder(tmp_path)
    for step, system in ((1, "Needle"), (2, "Hay")):
        calls = [f'<add>{{"a": {step}000, "b": 234}}</add>', "<add>x</add>", "#### 7"]
        episodes = train(user_of([add], calls, system=system))
        run.write_episodes("train", step, episodes)
        run.append_metrics(step, training_metrics(episodes))
    for word in ("needle", "1234"):
        opened(browser, run)
        browser.find_element("id", "text").send_keys(word)
        assert texts(browser, ".link") == ["train-1-1"] and texts(browser, "#step option:checked") == ["all"]
    assert texts(browser, ".call > div") == ['add({"a": 1000, "b": 234})', "add(x)failed"]
    Select(browser.find_element("id", "step")).select_by_visible_text("train 2")
    assert browser.find_element("id", "widen").text == "Show 1 more from other steps"


def test_a_programs_calls_their_results_and_its_own_answer_are_shown(browser, tmp_path):
    async def program(problem, team):
        return f"{await look_up(problem, team)} {HOSTILE}"

    run, episodes = RunFolder(tmp_path), [play_one(arena_for(program, calling(ODD_CALL)))]
    run.write_episodes("train", 1, episodes)
    run.append_metrics(1, training_metrics(episodes))
    opened(browser, run)
    assert texts(browser, ".call") == ['lookup({"x"  :"\\u0041"})', "resultFOUND <|end|>"]
    assert f"the program's answer: It is \\boxed{{7}}. {HOSTILE}" in texts(browser, ".expected")


def test_nothing_is_cut_off_on_a_phone_and_nothing_is_loaded(browser, run):
    size = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    try:
        opened(browser, run)
        edges = (
            "[...document.querySelectorAll('.turn, figure, canvas')].map((own) => own.getBoundingClientRect().right)"
        )
        assert max(browser.execute_script(f"return [document.documentElement.scrollWidth, ...{edges}]")) <= 390
        assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_a_comparison_draws_each_arm_by_tokens_and_by_step_and_its_names_stay_text(browser, tmp_path):
    def rows(score):
        return [{"step": 0, "val/acc": 0.5}, {"step": 2, "val/acc": score, "count/tokens": 300}]

    arms = [Arm(HOSTILE, {1: rows(0.5), 2: rows(0.7)}), Arm("plain", {1: rows(0.2), 2: rows(0.3)})]
    _, page = write_comparison(Comparison(arms, "val/acc", claim=HOSTILE), tmp_path / "gap.json")
    browser.get(page.as_uri())
    assert (browser.title, texts(browser, "h1"), texts(browser, "img")) == ("Comparison", [f"Claim: {HOSTILE}"], [])
    assert f"plain minus {HOSTILE}" in texts(browser, "th")
    assert texts(browser, "figure h3") == ["val/acc by tokens", "val/acc by step"]
    last = drawn(browser, "val/acc by tokens", "chart.data.datasets[0].data.at(-1)")
    assert last == pytest.approx({"x": 300, "y": 0.6})
    assert "tokens 300" in figure(browser, "val/acc by tokens").text


def test_failed_episodes_are_pointed_out_and_drawn_only_if_there_were_any(browser, tmp_path):
    run = RunFolder(tmp_path)
    run.append_metrics(1, {"count/episodes": 8, "count/failed_episodes": 0})
    opened(browser, run)
    assert texts(browser, ".remark, figure h3") == []
    run.append_metrics(2, {"count/episodes": 5, "count/failed_episodes": 3})
    opened(browser, run)
    assert texts(browser, ".remark")[0].startswith("3 of 16 training episodes failed")
    assert texts(browser, "figure h3") == ["failed_episodes"]
