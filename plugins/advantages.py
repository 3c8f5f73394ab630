"""Our advantage estimator, in verl's registry as `arena_grpo`, and the one rule for which groups can teach nothing."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from verl.trainer.ppo.core_algos import register_adv_est

GROUP_RELATIVE = ("arena_grpo", "grpo", "grpo_vectorized", "rloo", "rloo_vectorized", "opo", "gpg")
"""Estimators for which a zero-variance or singleton group means nothing to learn, whatever rounding makes of it."""

_FLAT = 1e-6


@dataclass(frozen=True)
class Groups:
    """A batch's scored rows, by what their groups can teach."""

    varied: list[list[int]]
    flat: list[list[int]]
    """Their rewards are equal within float32 rounding."""
    lone: list[int]

    @property
    def rows_without_signal(self) -> list[int]:
        return [row for group in self.flat for row in group] + self.lone


def sort_groups(rewards: Sequence[float], index: Iterable[Hashable]) -> Groups:
    """`index` gives each row's group. An unscored (NaN) row is in none."""
    by_group = defaultdict(list)
    for row, group in enumerate(index):
        if not math.isnan(rewards[row]):
            by_group[group].append(row)

    groups = Groups(varied=[], flat=[], lone=[])
    for rows in by_group.values():
        values = [rewards[row] for row in rows]
        if len(rows) == 1:
            groups.lone.extend(rows)
        elif max(values) - min(values) <= _FLAT * max(map(abs, values)):
            groups.flat.append(rows)
        else:
            groups.varied.append(rows)
    return groups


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
