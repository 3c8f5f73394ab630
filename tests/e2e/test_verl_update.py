"""`+recipe=grpo` against verl's own step, on the same turns, through real workers."""

import json

import pytest
import torch

from tests.e2e.runs import probed, relative_difference, small_agon, start, steps, tensors

pytestmark = [pytest.mark.e2e, pytest.mark.update]

ACTOR = "actor_rollout_ref.actor"
HARDWARE = {
    "cpu": ["hardware=cpu"],
    "twin": [
        "hardware=twin",
        "actor_rollout_ref.rollout.name=embedded",
        "actor_rollout_ref.rollout.dtype=float32",
        f"++{ACTOR}.fsdp_config.mixed_precision.param_dtype=fp32",
        "actor_rollout_ref.rollout.agent.num_workers=1",
    ],
}
CORRECTED = {
    f"{ACTOR}.ppo_epochs": 1,
    f"{ACTOR}.ppo_mini_batch_size": 2,
    "algorithm.use_kl_in_reward": True,
    "algorithm.kl_ctrl.kl_coef": 0.1,
    "algorithm.rollout_correction.rollout_is": "token",
}


@pytest.mark.parametrize(("hardware", "ranks"), [("cpu", 1), ("twin", 2)])
def test_grpo_gives_the_update_of_verls_own_step(hardware, ranks, tiny, problems, tmp_path):
    """Step 1 skips the old log-prob pass, and step 2 a zero-variance group too, which leaves two ranks uneven.

    Step 3 takes two optimizer steps, and step 4 has a KL penalty in the reward and importance weights.
    """
    # On two ranks verl fills its mini-batches with other rows than it does on one.
    two_steps = {f"{ACTOR}.ppo_mini_batch_size": 1} if ranks == 1 else {f"{ACTOR}.ppo_epochs": 2}
    trainer, env = probed("verl_twin", TWIN_CHANGES=json.dumps({3: two_steps, 4: CORRECTED}))
    options = [item for item in small_agon(tiny, problems)[1:] if not item.startswith("arena.policies")]
    options += ["actor_rollout_ref.rollout.n=11", "reward.custom_reward_function.name=coin_or_flat"]
    options += ["data.shuffle=false", "arena.data.held_out=0", "trainer.total_training_steps=4"]
    options += [*HARDWARE[hardware], f"trainer.n_gpus_per_node={ranks}", f"{ACTOR}.optim.lr=1e-3"]
    start(tmp_path, "+recipe=grpo", *options, trainer, env=env)

    run = tmp_path / "run"
    rows = steps(run)
    assert [row["policy/a/flat_groups"] for row in rows] == [0, 1, 0, 0]
    assert ["timing_s/old_log_prob" in row for row in rows] == [False, False, True, True]
    assert rows[3]["policy/a/reward_kl_penalty"] != 0
    ours, verls = tensors(run, 4, "a"), torch.load(run / "twin.pt")
    parts = ("lora_A.weight", "lora_B.weight", "exp_avg", "exp_avg_sq", "step")
    differences = {part: relative_difference(ours, verls, part) for part in parts}
    print(differences)
    assert max(differences.values()) < 1e-4
    for row in rows:
        assert row["policy/a/grad_norm"] == pytest.approx(row["policy/twin/grad_norm"], rel=1e-4)
