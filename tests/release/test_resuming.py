"""A run that an earlier release began resumes, and makes of its next steps what that release made of them."""

import json
import os
import re
import shutil

import pytest
import torch
from omegaconf import OmegaConf
from safetensors.torch import load_file
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from tests.e2e.runs import lines, probed, start, steps
from tests.release import stored
from tests.support import open_config
from verl_arena.plugins.launch.preflight import prepare

pytestmark = pytest.mark.release

RUNS = stored.runs()
STARTS = (("shapley", "agon", "routing", "overlap", "revise"), ("league",), ("scope",), ("ppo",))
"""The runs that can take turns on one start of verl. The first has the longest prompts."""
TOLERANCE = 1e-4
OF_THE_MACHINE = re.compile(r"^timing_|perf/|/mfu$")


def test_every_stored_run_is_resumed():
    assert sorted(name for names in STARTS for name in names) == sorted(RUNS)


@pytest.mark.e2e
@pytest.mark.parametrize("names", STARTS, ids="-".join)
def test_stored_runs_resume_and_repeat_their_last_steps(names, tmp_path):
    roots = {release: stored.unpack(release, tmp_path / release) for release in {RUNS[name] for name in names}}
    runs = {name: roots[RUNS[name]] / name / "run" for name in names}
    originals = {name: shutil.copytree(run, tmp_path / name) for name, run in runs.items()}
    resumed_after = {name: keep_first_checkpoint(run) for name, run in runs.items()}
    first, *others = names
    release, root = RUNS[first], roots[RUNS[first]]
    command, env = stored.commands(release, root)[first], None
    if others:
        for name in others:
            assert open_config(stored.config(RUNS[name], roots[RUNS[name]], name)).step == resumed_after[name]
        trainer, env = probed("relay", RELAY=os.pathsep.join(str(runs[name]) for name in others))
        command.append(trainer)

    done = start(root / first, *command, configs=stored.config_dir(release, root), env=env)

    assert f"resuming after step {resumed_after[first]}" in done.stdout
    for name in names:
        step = resumed_after[name]
        assert steps(runs[name])[:step] == steps(originals[name])[:step], name
        for repeated in range(step + 1, len(steps(originals[name])) + 1):
            check_same_step(runs[name], originals[name], repeated)


@pytest.mark.parametrize(
    ("name", "key", "saved"),
    [
        ("revise", "arena.credit.group_by", "turn"),
        ("league", "arena.game.overlong", 0),
        ("routing", "arena.credit.std_floor", 0),
        ("overlap", "algorithm.rollout_correction.rollout_is", "token"),
        ("scope", "arena.recipe.challenger.held_to_searches", False),
        ("shapley", "arena.credit.blame.repair_judge.name", None),
    ],
)
def test_a_stored_run_keeps_a_default_that_has_changed_and_a_new_start_does_not(
    name, key, saved, tmp_path, monkeypatch
):
    root = stored.unpack(RUNS[name], tmp_path)
    monkeypatch.chdir(root / name)
    keep_first_checkpoint(root / name / "run")
    resumed = stored.config(RUNS[name], root, name)
    restarted = stored.config(RUNS[name], root, name, "trainer.resume_mode=disable")

    header = prepare(resumed).header
    prepare(restarted)

    assert OmegaConf.select(resumed, key) == saved
    assert f"{key}={saved}" in "\n".join(header)
    assert OmegaConf.select(restarted, key) != saved


def keep_first_checkpoint(run):
    """Delete a run's later checkpoints, as if it had been killed before saving them. Return the step that is left."""
    first, *later = sorted(run.glob("global_step_*"))
    for checkpoint in later:
        shutil.rmtree(checkpoint)
    return json.loads((first / "manifest.json").read_text())["step"]


def check_same_step(run, original, step):
    where = f"{original.name}, step {step}"
    turns_now, turns_then = turns(run, step), turns(original, step)
    for field in ("role", "policy", "text", "reward", "advantage"):
        now, then = ([turn.get(field) for turn in side] for side in (turns_now, turns_then))
        assert now == pytest.approx(then, abs=TOLERANCE), f"{where}: {field}"

    now, then = steps(run)[step - 1], steps(original)[step - 1]
    assert then.keys() - now.keys() == set(), where
    fixed = {key: value for key, value in then.items() if not OF_THE_MACHINE.search(key)}
    assert {key: now[key] for key in fixed} == pytest.approx(fixed, rel=1e-3, abs=TOLERANCE), where

    now, then = (state(side / f"global_step_{step}") for side in (run, original))
    assert now.keys() == then.keys(), where
    for name, tensor in then.items():
        assert (now[name] - tensor).norm() <= TOLERANCE * tensor.norm(), f"{where}: {name}"


def turns(run, step):
    (log,) = run.glob(f"episodes/train_{step:06}.jsonl*")
    return [turn for episode in lines(log) for turn in episode["turns"]]


def state(checkpoint):
    """Return the weights and the optimizer state of every policy, and any router's or critic's weights."""
    files = {path: load_file(path) for path in checkpoint.rglob("*.safetensors")}
    for path in checkpoint.glob("critic/model_*.pt"):
        files[path] = torch.load(path, weights_only=False)
    for path in checkpoint.glob("optimizer/*/.metadata"):
        dcp_to_torch_save(path.parent, path.with_name("joined.pt"))
        files[path] = torch.load(path.with_name("joined.pt"))
    found = {}
    for path, tensors in files.items():
        for keys, tensor in stored.leaves(tensors).items():
            if torch.is_tensor(tensor):
                found[f"{path.relative_to(checkpoint)}: {keys}"] = getattr(tensor, "_local_tensor", tensor).double()
    return found
