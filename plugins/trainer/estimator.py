"""verl's registry of advantage estimators, as the function that the training loop takes."""

import numpy as np
import torch
from omegaconf import DictConfig
from verl import DataProto
from verl.trainer.ppo.core_algos import get_kl_controller
from verl.trainer.ppo.ray_trainer import apply_kl_penalty, compute_advantage

from verl_arena.plugins.advantages import GROUP_RELATIVE, STANDARDISING, registered_name
from verl_arena.training.advantages import Estimate, Trajectories
from verl_arena.training.groups import sort_groups


def estimate_with_verl(
    algorithm: DictConfig, samples_a_problem: int, trajectories: Trajectories, std_floor: float = 0.0
) -> Estimate:
    """Take the KL penalty off the rewards if there is one, and run the roles' estimator or the run's."""
    name = registered_name(trajectories.estimator) if trajectories.estimator else algorithm.adv_estimator
    columns = {
        "token_level_scores": trajectories.rewards,
        "token_level_rewards": trajectories.rewards,
        "response_mask": trajectories.mask.astype(np.float32),
        **trajectories.extras,
    }
    tensors = {key: torch.from_numpy(column) for key, column in columns.items()}
    data = DataProto.from_dict(tensors, {"uid": np.array(trajectories.groups, dtype=object)})
    metrics = {}
    if algorithm.use_kl_in_reward:
        data, metrics = apply_kl_penalty(data, get_kl_controller(algorithm.kl_ctrl), algorithm.kl_penalty)
    rewards = data.batch["token_level_rewards"].sum(-1)
    groups = sort_groups(rewards.tolist(), trajectories.groups)

    data = compute_advantage(
        data,
        name,
        gamma=algorithm.gamma,
        lam=algorithm.lam,
        num_repeat=samples_a_problem,
        norm_adv_by_std_in_grpo=algorithm.norm_adv_by_std_in_grpo,
        config=algorithm,
    )
    advantages = data.batch["advantages"].numpy()
    if name in GROUP_RELATIVE:
        advantages[groups.rows_without_signal] = 0.0
    if std_floor and name in STANDARDISING and algorithm.norm_adv_by_std_in_grpo:
        for rows in groups.varied:
            deviation = float(rewards[rows].std())
            advantages[rows] *= deviation / (deviation + std_floor)
    extras = {"returns": data.batch["returns"].numpy()} if "values" in columns else {}
    return Estimate(advantages, extras, metrics, {"flat_groups": len(groups.flat), "lone_turns": len(groups.lone)})
