"""What verl's loss is told, so that work can be skipped without changing the gradient, and terms of our own."""

from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu
from verl.workers.utils.padding import no_padding_2_padding

from verl_arena.plugins.names import (
    GAP,
    GAP_SUM,
    GAP_TOKENS,
    KL_TO_UNIFORM,
    ON_POLICY,
    PULL,
    STALE,
    TOKENS,
    WEIGHT_LIMIT,
)


def informed_loss(
    verls_loss: Callable[..., Any], model_output: dict[str, torch.Tensor], data: TensorDict, **rest: Any
) -> tuple[torch.Tensor, dict[str, Any]]:
    """Fill in what the batch's flags ask for, call verl's loss, and add the KL to uniform."""
    gap = {}
    if tokens := tu.get_non_tensor_data(data, TOKENS, None):
        tu.assign_non_tensor(data, batch_num_tokens=tokens)
    if tu.get_non_tensor_data(data, ON_POLICY, False):
        data["old_log_probs"] = no_padding_2_padding(model_output["log_probs"].detach(), data)
        gaps = (_log_ratio(data) * data["response_mask"]).abs()
        figures = torch.stack([gaps.max(), gaps.sum(), data["response_mask"].sum()])
        gap = dict(zip((GAP, GAP_SUM, GAP_TOKENS), figures.tolist(), strict=True))
    if tu.get_non_tensor_data(data, STALE, False):
        data["old_log_probs"] = data["rollout_log_probs"]
    if limit := tu.get_non_tensor_data(data, WEIGHT_LIMIT, None):
        # As verl's `rollout_is=token` would, but without a pass of its own for the old log-probs.
        data["rollout_is_weights"] = _log_ratio(data).exp().clamp(max=limit)
    loss, metrics = verls_loss(model_output=model_output, data=data, **rest)
    if KL_TO_UNIFORM in model_output and (pull := tu.get_non_tensor_data(data, PULL, 0.0)):
        loss = loss + pull * model_output[KL_TO_UNIFORM].values().sum() / data["batch_num_tokens"] * data["dp_size"]
    return loss, metrics | gap


def _log_ratio(data: TensorDict) -> torch.Tensor:
    return data["old_log_probs"] - data["rollout_log_probs"]
