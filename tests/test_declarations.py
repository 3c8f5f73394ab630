"""A user's recipe declares its files, charts and solo answers as the shipped ones do."""

import asyncio
from pathlib import Path

import pytest

from tests.e2e.runs import write_problems
from tests.support import PROBLEM, add_checkpoint, open_config, scripted_arena, settings
from verl_arena import ArenaError, Recipe
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.paths import make_paths_absolute
from verl_arena.results.evaluation import results_of
from verl_arena.results.report.charts import charts


def absolute(*overrides):
    config = compose(["+recipe=grpo", "hardware=cpu", *overrides], Path("mine"))
    make_paths_absolute(config)
    return config.arena


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("mine/maps", "docs"):
        Path(name).mkdir(parents=True)
    return tmp_path.resolve()


def test_declared_paths_become_absolute_and_other_options_stay(here):
    options = ["+arena.workflow.maps=[maps,docs,preset:x]", "+arena.recipe.cache=new", "+arena.recipe.corpus=docs"]
    arena = absolute(*options, "arena.files={inputs:[arena.workflow.maps],outputs:[arena.recipe.cache]}")
    assert arena.workflow.maps == [str(here / "mine/maps"), str(here / "docs"), "preset:x"]
    assert arena.recipe.cache == str(here / "new")
    assert arena.recipe.corpus == "docs"


def test_a_recipe_that_declares_nothing_has_its_options_left_alone(here):
    arena = absolute("+arena.recipe.corpus=docs", "+arena.recipe.index=new")
    assert (arena.recipe.corpus, arena.recipe.index) == ("docs", "new")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("{inputs:[maps]}", "arena.files names maps, which is not a key"),
        ("{input:[]}", "arena.files.input: unknown key. Did you mean 'inputs'"),
        ("{step_folders:[../up]}", "'../up' in step_folders names a folder"),
        ("maps", "arena.files: "),
    ],
)
def test_a_wrong_declaration_is_refused(here, files, message):
    with pytest.raises(ArenaError, match=message):
        absolute(f"arena.files={files}")


def test_resuming_sets_aside_the_later_files_of_a_step_folder(here, tiny):
    files = "{step_folders:[games]}"
    data = write_problems(here / "problems.jsonl", 30)
    overrides = ["+recipe=agon", "hardware=cpu", f"actor_rollout_ref.model.path={tiny}", f"data.train_files={data}"]
    plan = open_config(compose([*overrides, f"arena.files={files}"]))
    add_checkpoint(plan, tiny, 2)
    for folder in ("games", "pools"):
        (plan.run.path / folder).mkdir()
        for step in (2, 3):
            (plan.run.path / folder / f"log_{step}.txt").touch()

    open_config(compose([*overrides, f"arena.files={files}"]))

    previous = plan.run.path / "previous/1"
    assert list(previous.rglob("*.txt")) == [previous / "games/log_3.txt"]
    assert len(list(plan.run.path.glob("*/log_*.txt"))) == 3


@pytest.mark.parametrize(
    ("key", "title", "line"),
    [
        ("poker/wins/dealer", "poker/wins", "dealer"),
        ("val/poker/wins/dealer", "val/poker/wins", "dealer"),
        ("val/poker/pot", "poker/pot", "val"),
        ("poker/pot", "poker/pot", "train"),
        ("routing/share/algebra", "routing/share", "algebra"),
        ("credit/critic", "credit", "critic"),
        ("credit/nobody/score", "credit/nobody/score", "train"),
    ],
)
def test_a_figures_name_says_which_chart_it_is_on(key, title, line):
    (chart,) = charts([{"step": 1, key: 0.5}], train={}, val={})
    assert (chart["section"], chart["title"]) == ("Roles" if title == "credit" else "Recipe metrics", title)
    assert chart["lines"] == [{"name": line, "points": [(1, 0.5)], "band": []}]


class Vote(Recipe):
    async def workflow(self, problem, team):
        return [await role.say() for role in team][-1]

    async def measure(self, play):
        for turn in play.episode.turns:
            await play.grade(turn)

    def solo_answers(self, episode):
        return {turn.role: turn for turn in episode.turns}


def test_eval_scores_the_turns_that_the_recipe_says_were_answers_of_their_own():
    own = settings(roles={"left": {"policy": "a"}, "right": {"policy": "b"}}, recipe={"name": f"{__name__}.Vote"})
    arena = scripted_arena(lambda policy, prompt, seed: "#### 7" if policy == "a" else "#### 8", own)
    played = [(own.seating(0), asyncio.run(arena.validate(PROBLEM, 1, own.seating(0))))]

    declared = results_of(played, arena.recipe.solo_answers)
    usual = results_of(played, lambda episode: Recipe.solo_answers(arena.recipe, episode))

    assert {result.name: result.to_json()["per_problem"]["p"] for result in declared} == {
        "left alone": 1,
        "right alone": 0,
        "left a, right b": 0,
    }
    assert [result.name for result in usual] == ["a alone", "left a, right b"]
