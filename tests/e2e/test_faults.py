"""One run meets a fault at every start. Each start must resume what the one before left, and train a step."""

import os
import time
import uuid

import pytest

from tests.e2e.runs import TOY, small_agon, start, steps, strays
from verl_arena.storage.run_folder import RunFolder

pytestmark = [pytest.mark.e2e, pytest.mark.faults]
# The starts also take turns with the estimators that need no critic.
FAULTS = [
    ("killed while saving", -9, "", "rloo"),
    ("disk full", 1, "verl-arena: No space left on device", "reinforce_plus_plus"),
    ("ray::EmbeddedServer", 1, "verl-arena: The sampler died", "arena_grpo"),
    ("ray::WorkerDict", 1, "verl-arena: A training worker died", "arena_grpo"),
    ("reward hangs", 1, "no answer within arena.reward.timeout=5 s", "arena_grpo"),
    ("reward crashes", 1, "verl-arena: An episode worker, which runs the workflow and the reward", "arena_grpo"),
    ("SIGINT", 130, "verl-arena: interrupted.", "arena_grpo"),
    ("SIGINT twice", 130, "verl-arena: interrupted.", "arena_grpo"),
    ("SIGTERM", 143, "verl-arena: stopped by SIGTERM.", "arena_grpo"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("faults")


@pytest.mark.parametrize(("fault", "status", "message", "estimator"), FAULTS, ids=[row[0] for row in FAULTS])
def test_a_fault_ends_the_run_promptly_and_costs_one_step(fault, status, message, estimator, folder, tiny, problems):
    run, mark = RunFolder(folder / "run"), uuid.uuid4().hex
    good = len(run.checkpoints()) + 1
    options = [
        *small_agon(tiny, problems),
        "hardware=cpu",
        f"+arena.recipe.path={TOY / 'faults.py'}",
        "arena.recipe.name=Faulty",
        f"reward.custom_reward_function={{path:{TOY / 'faults.py'},name:reward}}",
        "arena.reward.timeout=5",
        f"algorithm.adv_estimator={estimator}",
        "trainer.total_training_steps=50",
        "trainer.val_before_train=false",
        # So that only the signal can have caused the last checkpoint.
        f"trainer.save_freq={50 if fault in ('SIGINT', 'SIGTERM') else 1}",
    ]
    # Ray's processes would otherwise write their titles over the environment.
    env = {"FAULT": fault, "FAULT_STEP": str(good + 1), "FAULT_MARK": mark, "SPT_NOENV": "1"}
    done = start(folder, *options, env=env, check=False)
    waited, left = time.time() - os.stat(run.checkpoint(good)).st_mtime, strays(mark, 90 if status == -9 else 20)
    assert done.returncode == status and message in done.stderr and "Traceback" not in done.stderr, done.stderr
    assert waited < 90 and not left
    assert run.checkpoints() == [run.checkpoint(step) for step in range(1, good + 1)]
    assert good == 1 or f"resuming after step {good - 1}" in done.stdout
    row = steps(run.path)[good - 1]
    assert row["policy/a/grad_norm"] > 0 and row["policy/b/grad_norm"] > 0 and None not in row.values()
    assert sum(row["count/unscored_episodes"] for row in steps(run.path)) > 0
