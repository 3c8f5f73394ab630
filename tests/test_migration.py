"""A run that an earlier release began opens, and resumes under the values that it saved."""

from pathlib import Path

import pytest
from omegaconf import OmegaConf

from tests.e2e.runs import write_problems
from tests.support import add_checkpoint, open_config
from verl_arena.hydra_config.compose import compose, saved_config
from verl_arena.hydra_config.migration import keep_saved_values
from verl_arena.hydra_config.paths import files_of
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.settings.arena import FileSettings
from verl_arena.storage.run_folder import RunFolder

ADDED_KEYS = ("episode_timeout", "max_failed_share", "credit.group_by")


def as_saved_earlier(run):
    """Take the keys out of a run's config that earlier releases did not have."""
    config = OmegaConf.load(run.config)
    for key in ADDED_KEYS:
        section, _, name = f"arena.{key}".rpartition(".")
        del OmegaConf.select(config, section)[name]
    OmegaConf.save(config, run.config)


@pytest.fixture
def agon(tmp_path, monkeypatch, tiny):
    monkeypatch.chdir(tmp_path)
    data = write_problems(Path("problems.jsonl").resolve(), 30)
    model = f"actor_rollout_ref.model.path={tiny}"
    return ["+recipe=agon", "hardware=cpu", model, f"data.train_files={data}", "trainer.total_training_steps=4"]


@pytest.mark.parametrize("declared", ["", "files: null, "])
def test_files_that_were_found_by_their_names_are_declared(tmp_path, declared):
    run = RunFolder(tmp_path)
    options = "workflow: {adapter: x}, credit: {}, recipe: {corpus: x, index: y, other: z}"
    run.config.write_text(f"arena: {{{declared}{options}}}")
    (tmp_path / "pools").mkdir()
    expected = FileSettings(("arena.workflow.adapter", "arena.recipe.corpus"), ("arena.recipe.index",), ("pools",))
    assert files_of(saved_config(run)) == expected


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("episode_timeout: 60", FileSettings()),
        ("files: {step_folders: [games]}", FileSettings(step_folders=("games",))),
    ],
)
def test_a_declaration_and_a_config_of_today_stay_as_they_are(tmp_path, keys, expected):
    run = RunFolder(tmp_path)
    run.config.write_text(f"arena: {{{keys}, workflow: {{}}, credit: {{}}, recipe: {{corpus: x}}}}")
    assert files_of(saved_config(run)) == expected


def test_an_earlier_run_still_has_its_undeclared_pools_rewound(agon, tiny):
    plan = open_config(compose(agon))
    add_checkpoint(plan, tiny, 2)
    as_saved_earlier(plan.run)
    (plan.run.path / "pools").mkdir()
    for step in (2, 3):
        (plan.run.path / f"pools/tasks_{step}.jsonl").touch()

    resumed = open_config(compose(agon))

    assert [path.name for path in (plan.run.path / "pools").iterdir()] == ["tasks_2.jsonl"]
    assert any("keeps arena.files=" in line for line in resumed.header)


def test_keys_that_an_earlier_release_lacked_do_not_make_its_finished_run_another(agon, tiny):
    plan = open_config(compose(agon))
    add_checkpoint(plan, tiny, 4)
    as_saved_earlier(plan.run)
    again = prepare(compose(agon))
    assert again.finished
    assert again.changes == []


@pytest.mark.parametrize(
    ("game", "logged", "group_by", "overlong"),
    [
        ("null", "train/acc", "turn", None),
        ("null", "train/payoff", None, 0),
        ("{}", "train/payoff", None, 0),
        ("{overlong: -2}", "train/payoff", None, -2),
    ],
)
def test_an_earlier_config_gets_the_defaults_of_its_release(tmp_path, game, logged, group_by, overlong):
    run = RunFolder(tmp_path)
    run.config.write_text(f"arena: {{game: {game}, workflow: {{}}, credit: {{}}, recipe: {{}}}}")
    run.metrics.write_text(f'{{"step": 1, "{logged}": 0.5}}\n')
    saved = saved_config(run)
    assert OmegaConf.select(saved, "arena.credit.group_by") == group_by
    assert OmegaConf.select(saved, "arena.game.overlong") == overlong


@pytest.mark.parametrize(
    ("workflow", "group_by", "overrides", "expected"),
    [
        ("debate", None, [], "turn"),
        ("debate", None, ["arena.credit.group_by=null"], None),
        ("debate", "role", [], "role"),
        ("another", None, [], None),
    ],
)
def test_a_saved_value_replaces_only_a_default_of_the_same_recipe(workflow, group_by, overrides, expected):
    def config_of(workflow, group_by):
        arena = {"workflow": {"name": workflow}, "recipe": {"name": None}, "credit": {"group_by": group_by}}
        return OmegaConf.create({"arena": arena, "hydra": {"overrides": {"task": overrides}}})

    config = config_of(workflow, group_by)
    keep_saved_values(config, config_of("debate", "turn"))
    assert config.arena.credit.group_by == expected


def test_a_kept_value_outlasts_a_second_resume(agon, tiny):
    plan = open_config(compose(agon))
    add_checkpoint(plan, tiny, 2)
    as_saved_earlier(plan.run)
    open_config(compose(agon))

    again = prepare(compose(agon))

    assert again.arena.settings.arena.credit["group_by"] == "turn"
    assert again.changes == []


@pytest.mark.parametrize(
    ("overrides", "kept"),
    [
        (["arena.credit.name=first_error"], {"judge": {"rollouts": 4}, "repair_judge": {"rollouts": 4}}),
        ([], None),
    ],
)
def test_an_earlier_run_that_blamed_by_default_keeps_its_rollouts_while_it_blames(agon, tiny, overrides, kept):
    plan = open_config(compose(agon))
    add_checkpoint(plan, tiny, 2)
    saved = OmegaConf.load(plan.run.config)
    saved.arena.credit.name = "first_error"
    OmegaConf.save(saved, plan.run.config)
    as_saved_earlier(plan.run)

    resumed = prepare(compose([*agon, *overrides]))

    assert resumed.arena.settings.arena.credit["blame"] == kept
