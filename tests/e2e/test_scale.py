"""PPO and a study on a cluster of two Ray nodes, and a long run beside another on the same machine."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager

import pytest
import torch

from tests.e2e.runs import (
    ROOT,
    SECRETS,
    TOY,
    WITH_SECRETS,
    check_no_secret_in,
    end_tree,
    finish,
    launch,
    launch_study,
    small_agon,
    start,
    steps,
    wait_for,
)

pytestmark = [pytest.mark.e2e, pytest.mark.faults]
PPO = ["hardware=cpu", "algorithm.adv_estimator=gae", "critic.optim.lr=1e-3", "trainer.val_before_train=false"]


@contextmanager
def two_nodes(hidden):
    """The address of a cluster on loopback. With bubblewrap at hand, its nodes cannot see the folder `hidden`."""
    blind = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", hidden] if shutil.which("bwrap") else []
    command = [ROOT / "scripts/local-only", *blind, sys.executable, TOY / "nodes.py"]
    # Ray notes the address in its temporary folder, where a later run would find it. Its sockets need a short path.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        nodes = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env={**os.environ, "RAY_TMPDIR": scratch})
        try:
            assert (address := nodes.stdout.readline().strip()).startswith("127.0.0.1:")
            yield address
        finally:
            end_tree(nodes)


def joining(address):
    return [f"+ray_kwargs.ray_init.address={address}", "trainer.nnodes=2"]


@pytest.fixture(scope="module")
def runs(tiny, problems, tmp_path_factory):
    """Two steps on the cluster. Then a third on two local ranks, while a run of 200 steps has a Ray of its own."""
    ppo, long, home = (tmp_path_factory.mktemp(name) for name in ("ppo", "long", "home"))
    own = [shutil.copy(path, home) for path in (problems, TOY / "toy.py")]
    options = [*small_agon(tiny, own[0]), *PPO, f"reward.custom_reward_function.path={own[1]}"]
    options += WITH_SECRETS
    for_nodes = ["+ray_kwargs.ray_init.runtime_env.env_vars.JUDGE_PASS=${oc.env:JUDGE_PASS}"]
    with two_nodes(home) as address:
        start(ppo, *options, *joining(address), *for_nodes, "trainer.total_training_steps=2", env=SECRETS)
    gauged = [f"+arena.recipe.path={TOY / 'gauge.py'}", "arena.recipe.name=Gauged", "data.max_response_length=4"]
    gauged += ["hardware=cpu", "trainer.total_training_steps=200", "trainer.save_freq=50", "arena.max_idle_steps=200"]
    beside = launch(long, *small_agon(tiny, problems), *gauged, "actor_rollout_ref.actor.optim.lr=1e-4")
    try:
        start(ppo, *options, "trainer.n_gpus_per_node=2", "trainer.total_training_steps=3", env=SECRETS)
    finally:
        finish(beside, long)
    return ppo / "run", long / "run"


def test_nodes_that_lack_the_drivers_variables_are_given_them_and_no_file_is(runs):
    ppo, _ = runs
    assert "%env:JUDGE_PASS" in (ppo / "config.yaml").read_text()
    check_no_secret_in(*ppo.rglob("*"))


def test_ppo_trains_two_policies_and_one_critic_on_two_nodes_and_resumes(runs):
    rows = steps(runs[0])
    for row in rows:
        assert min(row["policy/a/grad_norm"], row["policy/b/grad_norm"], row["critic/grad_norm"]) > 0
        assert max(row["policy/a/logprob_gap"], row["policy/b/logprob_gap"]) < 1e-3
    assert len(rows) == 3 and rows[2]["critic/vf_loss"] < rows[0]["critic/vf_loss"]
    optimizer = torch.load(runs[0] / "global_step_3/critic/optim_world_size_2_rank_0.pt", weights_only=False)
    assert {int(state["step"]) for state in optimizer["state"].values()} == {3}


def test_memory_is_flat_over_200_steps(runs):
    sizes = [row["memory_mb"] for row in steps(runs[1]) if "memory_mb" in row]
    assert len(sizes) == 8
    # About 20 MiB is usual: the trainer's process levels off only near step 200.
    assert sizes[-1] - sizes[3] < 40


def test_a_study_on_two_nodes_saves_at_sigterm_and_goes_on(tiny, problems, tmp_path_factory):
    folder, home = (tmp_path_factory.mktemp(name) for name in ("study", "home"))
    own = [shutil.copy(path, home) for path in (problems, TOY / "toy.py")]
    _, *options = [*small_agon(tiny, own[0]), "hardware=cpu", f"reward.custom_reward_function.path={own[1]}"]
    options += ["trainer.total_training_steps=6", "trainer.save_freq=50"]
    arms = {"agon": {"recipe": "agon"}}
    first_run = folder / "runs/mine/arms/agon/seed-1"

    with two_nodes(home) as address:
        options += joining(address)
        first = launch_study(folder, options, arms)
        wait_for(first_run / "episodes/train_000001.jsonl", first)
        first.send_signal(signal.SIGTERM)
        stopped = finish(first, folder, check=False)
        assert stopped.returncode == 143 and "stopped by SIGTERM" in stopped.stdout, stopped
        assert len(list(first_run.glob("global_step_*"))) == 1
        finish(launch_study(folder, options, arms), folder)

    assert json.loads((folder / "runs/mine/comparison.json").read_text())["seeds"] == {"agon": [1, 2]}
    assert [row["step"] for row in steps(first_run)] == [1, 2, 3, 4, 5, 6]
