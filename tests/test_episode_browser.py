"""Finding and reading episodes in a real browser. A test with `opened` runs on the single file and on `view`."""

import contextlib
import random
from dataclasses import replace

import pytest
from selenium.webdriver import Keys

from tests.browser import HOSTILE, viewing
from tests.gateway import arena_for, play_one
from tests.support import train
from tests.test_gateway_turns import ODD_CALL, calling, look_up
from tests.test_report import blamed_run, logged
from tests.test_tools import add, user_of
from verl_arena import Episode, Grade, Problem, Turn
from verl_arena.results.report import packing
from verl_arena.types.episode import Failure


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return blamed_run(tmp_path_factory.mktemp("report"))


@pytest.fixture(params=["report", "view"])
def opened(request, browser):
    with contextlib.ExitStack() as servers:

        def show(run, place=""):
            if request.param == "report":
                browser.report(run.path, place)
            else:
                browser.visit(servers.enter_context(viewing(run.path)) + place)

        yield show
        browser.get("about:blank")


def turn(role="solver", text="7", reward=None, advantage=None, tokens=1, **more):
    asked = [{"role": "user", "content": "Answer."}]
    return Turn(role, text, policy=role, messages=asked, mask=[1] * tokens, reward=reward, advantage=advantage, **more)


def episode(*turns, problem="p", score=0.0, **more):
    problem = problem if isinstance(problem, Problem) else Problem("Q", id=problem)
    return Episode(problem, 0, list(turns), turns[-1], Grade(score, score == 1), cost={"generations": 1}, **more)


def test_filters_and_marks_and_text_that_stays_text(browser, run, opened):
    opened(run)
    assert len(browser.texts("article")) == 12
    assert not browser.find_element("id", "sampled").is_displayed()
    browser.choose(step="train 2", outcome="wrong")
    wrong = [each for each in run.played[2] if not each.grade.correct]
    assert browser.texts("#count") == [f"{len(wrong)} of 12 episodes"]
    assert browser.texts("article > .turns .said") == [said.text for each in wrong for said in each.turns]
    blamed = [said.role for each in wrong for said in each.turns if said.notes.get("first_error")]
    assert [title.split()[1] for title in browser.texts(".turn.first_error h3")] == blamed != []
    cards = browser.find_elements("css selector", "article:first-child > .turns > .turn")
    assert len({card.location["y"] for card in cards}) == 1
    assert "(credit " in cards[0].text
    assert "p" + HOSTILE in browser.texts("#source option")
    assert "<img src=x" in browser.texts(".extra")[0]

    browser.search("<IMG src=x onerror")
    assert set(browser.texts("mark")) == {"<img src=x onerror"}
    browser.press("a.group")
    assert HOSTILE in browser.texts(".column .said")[0]
    assert browser.title == run.path.name
    browser.check_clean()


def test_a_group_stands_side_by_side_with_its_advantages(browser, tmp_path):
    def attempt(problem, text, advantage):
        return episode(turn("writer", text, 1.0, advantage), turn("critic", "ok", 0.5, 0.0), problem=problem)

    episodes = [attempt("p", "long\n" * 9, 0.7071), attempt("q", "other", 0.0), attempt("p", "short", -0.7071)]
    browser.report(logged(tmp_path, {1: episodes}).path, "#group=train-1-3")
    assert browser.texts("#count") == ["2 episodes of one problem in train 1"]
    assert browser.texts("article thead th")[-3:] == ["writer advantage", "critic advantage", "tokens"]
    assert browser.texts("article td[data-label='writer advantage']") == ["+0.7071", "-0.7071"]
    assert browser.texts("article .remark") == [
        "Every advantage of the critic is 0, so this group gives it no gradient."
    ]
    assert browser.texts("tbody th a") == ["train-1-1", "train-1-3"]
    first, second = (browser.find_elements("css selector", f".column:nth-child({n}) .turn") for n in (1, 2))
    assert [card.location["y"] for card in first] == [card.location["y"] for card in second]
    assert first[0].location["x"] < second[0].location["x"]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Two steps, in which each episode can be told by its first turn's text."""
    code = Problem("Q", "assert f() == 1\n" * 100, id="c", source="code", extra={"level": 3, "tests": {"a": [1]}})
    broken = episode(turn(text="raised"), failure=Failure("KeyError at w.py:3", f"Traceback {HOSTILE}"))
    first = [
        episode(turn(text="hack", reward=1234.5, advantage=0.1, parts={"format": 1234.5}), problem=code),
        episode(turn(text="long", reward=0.0, advantage=-2.0, tokens=900, truncated=True, parts={"format": 0.0})),
    ]
    second = [
        episode(turn(text="pair", reward=0.2, advantage=0.0), turn("critic", "no", -1.0, 3.0, parts={"format": -1.0})),
        episode(turn(text="unpaid", tokens=50), ending="overlong"),
    ]
    run = logged(tmp_path_factory.mktemp("mixed"), {1: first, 2: second})
    run.write_failures("train", 2, [broken])
    run.write_problems("train", [code])
    return run


def test_episodes_sort_and_filter_over_the_whole_run(browser, mixed, opened):
    opened(mixed, "#step=all")
    none = {"failure": "no filter", "sort": "log order"} | dict.fromkeys(["outcome", "role", "part", "source"], "all")
    cases = [
        ({"sort": "highest reward"}, "hack pair unpaid raised long"),
        ({"sort": "lowest reward"}, "pair unpaid raised long hack"),
        ({"sort": "lowest advantage"}, "long pair hack unpaid raised"),
        ({"sort": "highest advantage"}, "pair hack long unpaid raised"),
        ({"sort": "highest advantage", "role": "solver"}, "hack pair long unpaid raised"),
        ({"sort": "longest"}, "long unpaid pair raised hack"),
        ({"role": "critic"}, "no"),
        ({"part": "format", "sort": "lowest reward"}, "pair hack"),
        ({"part": "format", "role": "solver"}, "hack"),
        ({"source": "code"}, "hack"),
        ({"failure": "any"}, "unpaid raised long"),
        ({"failure": "cut off"}, "long"),
        ({"outcome": "overlong"}, "unpaid"),
        ({"failure": "KeyError at w.py:3"}, "raised"),
    ]
    for options, expected in cases:
        browser.choose(**options)
        assert browser.texts("article > .turns > .turn:first-child .said") == expected.split(), options
        browser.choose(**{name: none[name] for name in options})
    assert browser.texts(".failure") == [f"KeyError at w.py:3: Traceback {HOSTILE}"]
    browser.check_clean()


def test_a_reward_is_exact_and_a_long_ground_truth_and_extra_info_come_from_the_problems(browser, mixed, opened):
    opened(mixed, "#episode=train-1-1")
    browser.until("document.querySelector('.expected')")
    assert browser.texts(".turn .facts")[0].startswith("reward +1234.5 (format +1234.5)")
    assert browser.texts(".expected") == ["ground truth: " + "assert f() == 1\n" * 100]
    assert browser.texts(".extra") == ['extra_info: {"level":3,"tests":{"a":[1]}}']
    assert "617.25" in str(browser.drawn("reward/format", "chart.data.datasets.map(({data}) => data)"))


def test_wrong_includes_partial_credit_follows_the_role_and_is_kept_through_a_group(browser, tmp_path):
    rescued = episode(turn("drafter", grade=Grade(0.0, False)), turn(grade=Grade(1.0, True)), score=1.0)
    browser.report(logged(tmp_path, {1: [episode(turn(), score=0.9), rescued]}).path, "#outcome=wrong")
    assert browser.texts(".link") == ["train-1-1"]
    browser.choose(role="drafter")
    assert browser.texts(".link") == ["train-1-2"]
    browser.press("a.group")
    assert len(browser.texts(".column")) == 2
    browser.press("#widen")
    assert browser.texts(".link") == ["train-1-2"]


def test_a_ground_truth_keeps_all_of_its_digits(browser, tmp_path):
    browser.report(logged(tmp_path, {1: [episode(turn(), problem=Problem("Q", 2**70 + 1))]}).path)
    assert browser.texts(".expected") == [f"ground truth: {2**70 + 1}"]


def test_search_reads_texts_and_notes_only_and_marks_its_hits(browser, tmp_path):
    plain = [episode(turn(reward=0.99, notes={"p": 0.99}), problem=f"p{n}99") for n in range(120)]
    said, noted = episode(turn(text="It is 199.")), episode(turn(notes={"judge": "The User (a.k.a. 99) erred"}))
    run = logged(tmp_path, {1: [*plain, said, noted]})
    for text, ids, marks in [("99", [121, 122], ["99"] * 2), ("user", [122], ["User"]), ("(a.k", [122], ["(a.k"])]:
        browser.report(run.path)
        browser.search(text)
        assert browser.texts(".link") == [f"train-1-{line}" for line in ids]
        assert browser.texts("mark") == marks


def test_search_reads_prompts_and_results_in_every_step_and_calls_are_shown(browser, tmp_path):
    def calls(step, system):
        return train(
            user_of([add], [f'<add>{{"a": {step}000, "b": 234}}</add>', "<add>x</add>", "#### 7"], system=system)
        )

    run = logged(tmp_path, {1: calls(1, "Needle"), 2: calls(2, "Hay")})
    for word in ("needle", "1234"):
        browser.report(run.path)
        browser.search(word)
        assert browser.texts(".link") == ["train-1-1"]
        assert browser.texts("#step option:checked") == ["all"]
        assert browser.find_element("tag name", "mark").is_displayed()
    assert browser.texts(".call > div") == ['add({"a": 1000, "b": 234})', "add(x)failed"]
    browser.choose(step="train 2")
    assert browser.texts(".link") == []
    browser.press("#widen")
    assert browser.texts(".link") == ["train-1-1"]


def test_a_teams_overlong_episode_is_tagged_as_such(browser, run, tmp_path):
    logged(tmp_path, {1: [replace(run.played[1][0], ending="overlong")]})
    browser.report(tmp_path)
    assert browser.texts(".head > .tag") == ["overlong"]
    assert browser.drawn("count", "chart.data.datasets.map(({label}) => label)") == ["overlong_games"]


def test_a_programs_calls_their_results_and_its_own_answer_are_shown(browser, tmp_path):
    async def program(problem, team):
        return f"{await look_up(problem, team)} {HOSTILE}"

    browser.report(logged(tmp_path, {1: [play_one(arena_for(program, calling(ODD_CALL)))]}).path)
    assert browser.texts(".call") == ['lookup({"x"  :"\\u0041"})', "resultFOUND <|end|>"]
    assert browser.texts(".answer") == [f"the program's answer: It is \\boxed{{7}}. {HOSTILE}"]


def test_an_episode_has_a_link_and_the_address_keeps_the_filters(browser, run):
    def shown():
        browser.settle()
        return browser.texts(".link"), browser.texts("#step option:checked, #outcome option:checked")

    browser.report(run.path)
    browser.choose(step="train 2", outcome="wrong")
    wrong = browser.texts(".link")
    assert browser.texts(".expected") == ["ground truth: 7"] * len(wrong)
    browser.press("article:last-child .link")
    browser.refresh()
    assert shown()[0] == wrong[-1:]
    browser.back()
    assert shown() == (wrong, ["train 2", "wrong"])
    browser.get("about:blank")
    browser.back()
    assert shown() == (wrong, ["train 2", "wrong"])
    browser.back()
    assert shown() == ([f"train-2-{line}" for line in range(1, 13)], ["train 2", "all"])
    browser.report(run.path, "#episode=train-9-1")
    assert browser.texts("#count") == ["The run has no episode train-9-1."]


def test_focus_follows_the_episodes_button_and_show_more_and_open_prompts_stay_open(browser, run):
    browser.report(run.path, "#step=all")
    browser.find_element("css selector", "button[value=browser]").send_keys(Keys.ENTER)
    browser.switch_to.active_element.send_keys(Keys.TAB)
    assert browser.switch_to.active_element.get_attribute("id") == "step"

    browser.find_element("tag name", "summary").click()
    browser.find_element("id", "more").send_keys(Keys.ENTER)
    browser.settle()
    assert browser.switch_to.active_element == browser.find_elements("tag name", "article")[20]
    assert (len(browser.texts("article")), len(browser.texts("details[open]"))) == (40, 1)


def noisy_steps(steps, sizes):
    """Groups of four episodes, whose texts do not compress."""

    def step(number, size):
        rng = random.Random(number)
        return [
            episode(turn(text=f"{number}-{n + 1} {rng.randbytes(200).hex()}"), problem=str(n // 4)) for n in range(size)
        ]

    return {number: step(number, sizes(number)) for number in steps}


def test_a_small_run_is_held_whole_and_its_links_outlive_a_later_report(browser, tmp_path):
    def sizes(step):
        return 100 if step in (1, 27) else 14 if step < 21 else 13

    logged(tmp_path, noisy_steps(range(1, 28), sizes))
    browser.report(tmp_path, "#step=all")
    assert browser.texts("#count") == ["544 of 544 episodes"]
    logged(tmp_path, noisy_steps(range(28, 100), sizes))
    browser.report(tmp_path, "#episode=train-27-99")
    assert browser.texts(".said")[0].startswith("27-99 ")
    assert not browser.find_element("id", "sampled").is_displayed()


def test_a_large_runs_file_holds_whole_groups_under_their_own_ids_and_says_so(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "MAX_BYTES", 20_000)
    monkeypatch.setattr(packing, "MAX_SAMPLED_LOGS", 3)
    logged(tmp_path, noisy_steps(range(1, 10), lambda step: 40))
    browser.report(tmp_path, "#step=all&shown=999")
    assert browser.texts("#step option") == ["all", "train 1", "train 5", "train 9"]
    held = browser.texts(".link")
    assert held == [f"train-{text.split()[0]}" for text in browser.texts(".said")]
    assert 0 < len(held) < 120
    assert len(held) == 4 * len({(name.split("-")[1], (int(name.split("-")[2]) - 1) // 4) for name in held})
    assert browser.texts("#sampled")[0].startswith(f"This file holds a sample: {len(held)} episodes from 3 of 9 logs.")
    browser.report(tmp_path, "#episode=train-2-1")
    assert browser.texts("#count") == ["This file does not hold train-2-1. The same link opens it in verl-arena view."]
