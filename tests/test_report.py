"""The report, in a real browser."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.select import Select

from tests.support import train
from tests.test_blame import BY_FUNCTIONS, arena_of, clumsy
from verl_arena import Problem
from verl_arena.results.metrics import training_metrics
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
    flags = [*QUIET.split(), "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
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


def test_curves_filters_and_marks_and_text_that_stays_text(browser, run):
    main(["report", str(run.path)])
    browser.get(run.report.as_uri())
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
    assert browser.find_element("id", "sampled").text.startswith("This is a sample: 10 episodes from 2 of 3 logs.")
    assert texts(browser, "#step option") == ["all", "train 1", "train 3"]


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="not a run folder"):
        main(["report", str(tmp_path)])
