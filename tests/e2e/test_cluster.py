"""PPO, full weights and a study on a cluster of two Ray nodes."""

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
    launch_study,
    small_agon,
    start,
    steps,
    wait_for,
)
from verl_arena.plugins.launch.keys.paths import ACTOR, MODEL

pytestmark = [pytest.mark.e2e, pytest.mark.cluster]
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


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def agon(tiny, problems, home):
    """Its data and its reward function lie in a folder that the nodes cannot see."""
    data, reward = (shutil.copy(path, home) for path in (problems, TOY / "toy.py"))
    return [*small_agon(tiny, data), f"reward.custom_reward_function.path={reward}"]


@pytest.fixture(scope="module")
def on_cluster(home):
    with two_nodes(home) as address:
        yield [f"+ray_kwargs.ray_init.address={address}", "trainer.nnodes=2"]


@pytest.fixture(scope="module")
def ppo(agon, on_cluster, tmp_path_factory):
    """Two steps on two ranks of a Ray of its own, beside the cluster. Then a third on the cluster."""
    folder = tmp_path_factory.mktemp("ppo")
    options = [*agon, *PPO, *WITH_SECRETS]
    start(folder, *options, "trainer.n_gpus_per_node=2", "trainer.total_training_steps=2", env=SECRETS)
    for_nodes = "+ray_kwargs.ray_init.runtime_env.env_vars.JUDGE_PASS=${oc.env:JUDGE_PASS}"
    done = start(folder, *options, *on_cluster, for_nodes, "trainer.total_training_steps=3", env=SECRETS)
    assert "resuming after step 2" in done.stdout
    return folder / "run"


def test_nodes_that_lack_the_drivers_variables_are_given_them_and_no_file_is(ppo):
    assert "%env:JUDGE_PASS" in (ppo / "config.yaml").read_text()
    check_no_secret_in(*ppo.rglob("*"))


def test_ppo_trains_two_policies_and_one_critic_and_resumes_on_two_nodes(ppo):
    rows = steps(ppo)
    for row in rows:
        assert min(row["policy/a/grad_norm"], row["policy/b/grad_norm"], row["critic/grad_norm"]) > 0
        assert max(row["policy/a/logprob_gap"], row["policy/b/logprob_gap"]) < 1e-3
    assert len(rows) == 3
    optimizer = torch.load(ppo / "global_step_3/critic/optim_world_size_2_rank_0.pt", weights_only=False)
    assert {int(state["step"]) for state in optimizer["state"].values()} == {3}


def test_full_weights_reach_the_sampler_of_the_other_node(agon, on_cluster, tmp_path):
    options = [own for own in agon if not own.startswith(("+recipe", "arena.policies", "arena.prompts.challenge"))]
    options += [*on_cluster, "hardware=cpu", "trainer.val_before_train=false"]
    full = [f"{MODEL}.lora_rank=0", f"{ACTOR}.optim.lr=1e-2", "trainer.total_training_steps=3"]
    start(tmp_path, "+recipe=grpo", *options, *full)
    rows = steps(tmp_path / "run")
    assert [row["policy/a/updated"] for row in rows] == [1, 1, 1]
    assert max(row["policy/a/logprob_gap"] for row in rows) < 1e-3


def test_a_study_on_two_nodes_ends_one_run_and_saves_the_next_at_sigterm(agon, on_cluster, tmp_path):
    _, *options = [*agon, *on_cluster, "hardware=cpu", "trainer.save_freq=500", "arena.max_idle_steps=500"]
    arms = {
        "short": {"recipe": "agon", "overrides": ["trainer.total_training_steps=2"]},
        "long": {"recipe": "agon", "overrides": ["trainer.total_training_steps=500"]},
    }
    short, long = (tmp_path / f"runs/mine/arms/{arm}/seed-1" for arm in arms)

    study = launch_study(tmp_path, options, arms, seeds=[1])
    wait_for(long / "episodes/train_000001.jsonl.gz", study)
    study.send_signal(signal.SIGTERM)
    stopped = finish(study, tmp_path, check=False)

    assert stopped.returncode == 143 and "stopped by SIGTERM" in stopped.stdout, stopped
    assert "in 1 start of verl" in stopped.stdout
    assert [row["step"] for row in steps(short)] == [1, 2]
    assert [path.name for path in long.glob("global_step_*")] == [f"global_step_{len(steps(long))}"]
