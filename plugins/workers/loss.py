"""What verl's loss is told, so that work can be skipped without changing the gradient."""

from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu
from verl.workers.utils.padding import response_from_nested

from verl_arena.plugins.names import GAP, ON_POLICY, TOKENS


def informed_loss(
    verls: Callable[..., Any], model_output: dict[str, torch.Tensor], data: TensorDict, **rest: Any
) -> tuple[torch.Tensor, dict[str, Any]]:
    own = {}
    if tokens := tu.get_non_tensor_data(data, TOKENS, None):
        tu.assign_non_tensor(data, batch_num_tokens=tokens)
    if tu.get_non_tensor_data(data, ON_POLICY, False):
        old = data["old_log_probs"] = response_from_nested(model_output["log_probs"].detach(), data["response_mask"])
        gaps = (old.values() - data["rollout_log_probs"].values()) * data["response_mask"].values()
        own[GAP] = gaps.abs().max().item()
    loss, metrics = verls(model_output=model_output, data=data, **rest)
    return loss, metrics | own
