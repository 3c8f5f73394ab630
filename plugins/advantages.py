"""Our advantage estimators, in verl's registry."""

from typing import Any

import torch
from verl.trainer.ppo.core_algos import register_adv_est

from verl_arena.settings.arena import PASS_THROUGH
from verl_arena.training.groups import sort_groups

GROUP_RELATIVE = ("arena_grpo", "grpo", "grpo_vectorized", "rloo", "rloo_vectorized", "opo", "gpg")
"""Estimators for which a zero-variance or singleton group means nothing to learn, whatever rounding makes of it."""
STANDARDISING = ("arena_grpo", "grpo", "grpo_vectorized")
"""Those that divide by a group's deviation, unless `algorithm.norm_adv_by_std_in_grpo` is off."""


@register_adv_est("arena_grpo")
def arena_grpo(
    token_level_rewards: torch.Tensor, response_mask: torch.Tensor, index: Any, config: Any = None, **kwargs: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    """GRPO, except that zero-variance groups, singleton groups and unscored rows get exactly 0."""
    rewards = token_level_rewards.double().sum(-1)
    advantages = torch.zeros_like(rewards)
    for rows in sort_groups(rewards.tolist(), index).varied:
        advantages[rows] = rewards[rows] - rewards[rows].mean()
        if config is None or config.get("norm_adv_by_std_in_grpo", True):
            advantages[rows] /= rewards[rows].std() + 1e-6
    per_token = advantages.to(token_level_rewards.dtype)[:, None] * response_mask
    return per_token, per_token


@register_adv_est(f"arena_{PASS_THROUGH}")
def pass_through(
    token_level_rewards: torch.Tensor, response_mask: torch.Tensor, **kwargs: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    """A row's reward is the advantage of each of its tokens, for rewards that are centred already."""
    per_token = token_level_rewards.sum(-1, keepdim=True) * response_mask
    return per_token, per_token


def registered_name(estimator: str) -> str:
    """Return the name in verl's registry for a role's `advantage`."""
    return f"arena_{PASS_THROUGH}" if estimator == PASS_THROUGH else estimator
