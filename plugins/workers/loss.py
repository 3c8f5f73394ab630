"""What verl's loss is told, so that work can be skipped without changing the gradient, and terms of our own."""

from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu
from verl.workers.utils.padding import no_padding_2_padding

from verl_arena.plugins.names import GAP, ON_POLICY, PULL, STALE, TOKENS, UNEVENNESS


def informed_loss(
    verls: Callable[..., Any], model_output: dict[str, torch.Tensor], data: TensorDict, **rest: Any
) -> tuple[torch.Tensor, dict[str, Any]]:
    own = {}
    if tokens := tu.get_non_tensor_data(data, TOKENS, None):
        tu.assign_non_tensor(data, batch_num_tokens=tokens)
    if tu.get_non_tensor_data(data, ON_POLICY, False):
        old = data["old_log_probs"] = no_padding_2_padding(model_output["log_probs"].detach(), data)
        sampled = data.select("rollout_log_probs", "response_mask").to_padded_tensor()
        gaps = (old - sampled["rollout_log_probs"]) * sampled["response_mask"]
        own[GAP] = gaps.abs().max().item()
    if limit := tu.get_non_tensor_data(data, STALE, None):
        # As verl's `rollout_is=token` would, but without a pass of its own for the old log-probs.
        odds = data.select("old_log_probs", "rollout_log_probs").to_padded_tensor()
        data["rollout_is_weights"] = (odds["old_log_probs"] - odds["rollout_log_probs"]).exp().clamp(max=limit)
    loss, metrics = verls(model_output=model_output, data=data, **rest)
    if UNEVENNESS in model_output and (pull := tu.get_non_tensor_data(data, PULL, 0.0)):
        loss = loss + pull * model_output[UNEVENNESS].values().sum() / data["batch_num_tokens"] * data["dp_size"]
    return loss, metrics | own
