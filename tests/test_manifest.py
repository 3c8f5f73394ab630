"""A checkpoint that lacks anything that a resume needs is refused before Ray starts, in every format."""

import json
import re
import shutil
from dataclasses import replace

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

from tests import test_league, test_overlap
from tests.support import add_checkpoint, open_config
from tests.test_loop import Run
from tests.test_preflight import config  # noqa: F401
from verl_arena import ArenaError
from verl_arena.plugins.launch.header import checkpoint_lines
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.recipes.scope.pool import Pool
from verl_arena.storage.checkpoint import add_played, save_checkpoint
from verl_arena.storage.damage import Needs, damage_in
from verl_arena.storage.manifest import Manifest
from verl_arena.storage.played import PLAYED
from verl_arena.storage.run_folder import RunFolder

# ruff: noqa: F811


def played_ahead(folder):
    return test_overlap.Run(folder, total_steps=3, save_every=2).train().folder.checkpoint(2)


def with_league(folder):
    return test_league.Run(folder, 2, {}, save_every=2).folder.checkpoint(2)


def fully_tuned_with_critic(folder):
    def save_rest(checkpoint):
        model, critic = checkpoint / "policies/a", checkpoint / "critic"
        model.mkdir(parents=True)
        critic.mkdir()
        shards = {name: f"model-0000{name}-of-00002.safetensors" for name in "12"}
        for name, shard in shards.items():
            save_file({name: torch.ones(50)}, model / shard)
        (model / "config.json").write_text('{"model_type": "llama"}')
        (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
        with pytest.warns(UserWarning, match="single process"):
            dcp.save({"1/exp_avg": torch.ones(50)}, checkpoint_id=checkpoint / "optimizer/a")
        for kind in ("model", "optim", "extra_state"):
            for rank in (0, 1):
                torch.save(torch.ones(50), critic / f"{kind}_world_size_2_rank_{rank}.pt")

    return save_checkpoint(RunFolder(folder), Manifest(2, "tiny", "", {"a": 2}), [], save_rest=save_rest)


def as_format_2(checkpoint):
    fields = json.loads((checkpoint / "manifest.json").read_text())
    kept = {name: fields[name] for name in ("step", "base", "data", "updates", "bases")}
    (checkpoint / "manifest.json").write_text(json.dumps(kept | {"format": 2}))


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def unnoticed(checkpoint, harm):
    """Harm each file of a checkpoint and its league in turn, and return those that were not then named."""
    assert damage_in(checkpoint, Needs()) is None
    files = [path for path in (*checkpoint.rglob("*"), *checkpoint.parent.glob("league/*/*/*")) if path.is_file()]
    missed = set()
    for path in files:
        content = path.read_bytes()
        harm(path)
        if str(path) not in (damage_in(checkpoint, Needs()) or ""):
            missed.add(path.name)
        path.write_bytes(content)
    return missed


def remove(path):
    path.unlink()


@pytest.mark.parametrize("make", [played_ahead, with_league, fully_tuned_with_critic])
def test_every_file_is_named_when_cut_or_missing_also_where_an_earlier_manifest_lists_none(tmp_path, make):
    checkpoint = make(tmp_path)
    assert unnoticed(checkpoint, cut) == set()
    assert unnoticed(checkpoint, remove) == set()

    as_format_2(checkpoint)
    of_unknown_form = {"seen", "rest"}
    assert unnoticed(checkpoint, cut) <= of_unknown_form
    assert unnoticed(checkpoint, remove) <= of_unknown_form | {PLAYED}


def test_played_episodes_that_are_cut_between_lines_are_refused_and_the_advice_works(tmp_path):
    checkpoint = played_ahead(tmp_path / "run")
    lines = (checkpoint / PLAYED).read_text().splitlines(keepends=True)
    (checkpoint / PLAYED).write_text("".join(lines[:9]))
    assert re.search("is cut short.*delete the file and its line in manifest.json", damage_in(checkpoint, Needs()))
    assert damage_in(checkpoint, Needs(played=False)) is None

    (checkpoint / PLAYED).unlink()
    manifest = (checkpoint / "manifest.json").read_text().splitlines()
    (checkpoint / "manifest.json").write_text("\n".join(line for line in manifest if PLAYED not in line))
    assert damage_in(checkpoint, Needs()) is None


@pytest.mark.parametrize("is_earlier", [False, True])
def test_a_missing_league_is_refused_only_to_a_run_that_has_one(tmp_path, is_earlier):
    checkpoint = with_league(tmp_path)
    if is_earlier:
        as_format_2(checkpoint)
    shutil.rmtree(tmp_path / "league")
    assert re.search(r"league/step_0\S* is missing", damage_in(checkpoint, Needs()))
    assert damage_in(checkpoint, Needs(league=False)) is None


def test_the_launch_names_what_is_damaged_and_the_way_on(config, tiny):
    own = config("arena.off_policy_steps=1")
    plan = open_config(own.copy())
    first, last = (add_checkpoint(plan, tiny, step) for step in (1, 2))
    add_played(last, {"a": 1, "b": 1}, [])
    cut(last / PLAYED)
    with pytest.raises(ArenaError, match=f"{PLAYED} is cut short.*global_step_1 is intact"):
        prepare(own.copy())

    shutil.rmtree(last)
    cut(plan.run.config)
    with pytest.raises(ArenaError, match="config.yaml is cut short or damaged. Delete it"):
        prepare(own.copy())

    plan.run.config.unlink()
    (first / "manifest.json").unlink()
    with pytest.raises(ArenaError, match="manifest.json.*resume_mode=disable starts again"):
        prepare(own.copy())


def test_cut_validation_problems_are_not_read_as_fewer(tmp_path):
    run = Run(tmp_path).folder
    cut(tmp_path / "problems/val.jsonl")
    with pytest.raises(ArenaError, match="val.jsonl is missing or cut short"):
        run.read_problems("val")


def test_a_cut_task_pool_is_not_read_as_a_smaller_one(tmp_path):
    Pool(2, [{"row": row} for row in range(9)], done=True).write(tmp_path)
    cut(tmp_path / "tasks_000002.jsonl")
    with pytest.raises(ArenaError, match="cut short, with 4 of 9 tasks"):
        Pool.read(tmp_path, 2)


def test_an_edited_config_and_an_added_file_are_no_damage(tmp_path):
    checkpoint = played_ahead(tmp_path)
    (checkpoint / "policies/a/adapter_config.json").write_text('{"base_model_name_or_path": "/moved"}')
    (checkpoint / "notes.json").write_text("not JSON")
    assert damage_in(checkpoint, Needs()) is None


def test_a_cut_policy_is_not_evaluated_or_exported(tmp_path):
    checkpoint = played_ahead(tmp_path)
    cut(checkpoint / "optimizer/a.safetensors")
    assert RunFolder.locate(checkpoint)[1] == checkpoint
    cut(checkpoint / "policies/a/adapter_model.safetensors")
    with pytest.raises(ArenaError, match="adapter_model.safetensors is cut short"):
        RunFolder.locate(checkpoint)


def test_the_budget_is_kept_when_the_metrics_are_lost(tmp_path):
    """A step is 192 tokens."""
    options = {"arena": {"token_budget": 2 * 192 + 1}, "total_steps": 9, "save_every": 2}
    run = Run(tmp_path, **options).train().folder
    run.rewind(2)
    run.metrics.unlink()
    assert Run(tmp_path, resume_from=run.checkpoint(2), **options).train().column("step") == [3]


@pytest.mark.parametrize("is_earlier", [False, True])
def test_removing_an_old_checkpoint_leaves_what_a_user_put_there(tmp_path, is_earlier):
    run = Run(tmp_path, total_steps=1, save_every=1).train().folder
    (run.checkpoint(1) / "eval.json").write_text("{}")
    if is_earlier:
        as_format_2(run.checkpoint(1))
    resumed = Run(tmp_path, save_every=1, keep_checkpoints=1, resume_from=run.checkpoint(1)).train()
    assert resumed.saved_steps() == [4]
    assert {path.name for path in run.checkpoint(1).iterdir()} - {"rest"} == {"eval.json"}
    assert run.checkpoint_folders() == [run.checkpoint(1), run.checkpoint(4)]


def test_a_linked_checkpoint_is_not_removed_from_the_run_that_made_it(tmp_path):
    original = Run(tmp_path / "original", total_steps=1, save_every=1).train().folder.checkpoint(1)
    link = tmp_path / "mine/global_step_1"
    link.parent.mkdir()
    link.symlink_to(original)
    assert Run(link.parent, save_every=1, keep_checkpoints=1, resume_from=link).train().saved_steps() == [4]
    assert damage_in(original, Needs()) is None


def test_the_header_says_which_checkpoints_are_kept(config):
    own = config("trainer.save_freq=1")
    plan = prepare(own)
    assert "\ncheckpoints every step; only the last 2 are kept" in "\n".join(plan.header)
    assert checkpoint_lines(replace(plan.loop, keep_checkpoints=None)) == []
    assert checkpoint_lines(replace(plan.loop, save_every=-1))[0].startswith("checkpoints none")
