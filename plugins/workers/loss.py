"""What verl's loss is told, so that work can be skipped without changing the gradient."""

from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu
from verl.workers.utils.padding import no_padding_2_padding

from verl_arena.plugins.names import GAP, ON_POLICY, TOKENS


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
    loss, metrics = verls(model_output=model_output, data=data, **rest)
    return loss, metrics | own
