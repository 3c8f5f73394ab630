"""The Slurm script on two nodes of real Ray, with stand-ins for Slurm's commands. It trains by PPO, and is profiled."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.e2e import twin
from tests.e2e.runs import ROOT, TOY, steps

pytestmark = [pytest.mark.e2e, pytest.mark.slurm]

JOB = {"SLURM_JOB_ID": "7", "SLURM_NNODES": "2", "SLURM_JOB_NODELIST": "node2,node3", "SLURM_GPUS_PER_NODE": "h100:1"}
PROFILED = [
    "global_profiler={tool:torch,steps:[2],save_path:profile}",
    "actor_rollout_ref.actor.profiler={enable:true,all_ranks:true,tool_config:{torch:{contents:[cpu]}}}",
]


@pytest.fixture(scope="module")
def job(bubblewrap, tiny, problems, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    # Ray joins a second node only with its switch for clusters on, so the job gets a network that is loopback alone.
    # Its processes end with it, as they would under Slurm.
    sealed = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--unshare-pid", "--proc", "/proc", "--die-with-parent"]
    script = [
        ROOT / "scripts/local-only",
        "env",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1",
        "bash",
        ROOT / "scripts/slurm.sbatch",
    ]
    options = [*twin.on_problems("agon", tiny, problems), "hardware=twin", "algorithm.adv_estimator=gae", *PROFILED]
    options += [
        "actor_rollout_ref.rollout.name=embedded",
        "trainer.total_training_steps=2",
        "trainer.default_local_dir=run",
    ]
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH")}
    env["PATH"] = os.pathsep.join([str(TOY / "slurm"), str(Path(sys.executable).parent), env["PATH"]])
    console = folder / "console.txt"
    # A new home has no token. Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, console.open("w") as output:
        env |= JOB | {"XDG_CACHE_HOME": str(folder / "cache"), "RAY_TMPDIR": scratch}
        command = [*sealed, *script, *options]
        done = subprocess.run(command, cwd=folder, env=env, stdout=output, stderr=subprocess.STDOUT, timeout=900)
    log = folder / "run/verl.log"
    assert done.returncode == 0, console.read_text() + (log.read_text()[-6000:] if log.exists() else "")
    return folder, console.read_text()


def test_the_run_says_what_it_lacks_until_the_second_node_has_joined(job):
    _, printed = job
    assert "waiting for Ray: the run needs 2 GPUs and 8 CPUs" in printed and "has 1 GPUs and 9 CPUs free" in printed


def test_the_jobs_token_is_left_in_no_file(job):
    assert list(job[0].rglob("auth_token")) == []


def test_ppo_trains_in_bf16_on_packed_sequences_without_flash_attention(job):
    folder, printed = job
    assert "bf16, packed sequences on SDPA" in next(line for line in printed.splitlines() if line.startswith("critic"))
    rows = steps(folder / "run")
    assert len(rows) == 2
    for row in rows:
        assert min(row["policy/a/grad_norm"], row["policy/b/grad_norm"], row["critic/grad_norm"]) > 0
        assert max(row["policy/a/logprob_gap"], row["policy/b/logprob_gap"]) < 0.5


def test_each_rank_writes_a_trace_of_the_profiled_step_alone(job):
    traces = [path.name for path in job[0].rglob("profile/**/*.json*")]
    assert len(traces) == 2 and all("step2" in name for name in traces), traces
