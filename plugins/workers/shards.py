"""Between whole tensors and one rank's part of them, in verl's FSDP2 engine."""

import math
from typing import Any

import torch
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor, distribute_tensor

from verl_arena.errors import ArenaError


def settle(model: Any, device: str) -> None:
    """A forward-only pass can leave a gathered copy of the old weights in place, and offloading is asynchronous."""
    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.reshard()
    torch.get_device_module(device).synchronize()


def state_device(engine: Any, device: str, is_moment: bool) -> str:
    """Where the optimizer expects a moment, or else a step count."""
    config, defaults = engine.engine_config, engine.optimizer.defaults
    moments = "cpu" if config.optimizer_offload or config.offload_policy else device
    # A fused optimizer reads its step counts on the device, and any other on the host.
    return moments if is_moment or defaults.get("fused") or defaults.get("capturable") else "cpu"


def require_whole_shards(engine: Any, device: str) -> None:
    """verl offloads without waiting for the copy, and FSDP pads a short shard on the host before it has arrived."""
    if device == "cpu" or not (engine.engine_config.param_offload or engine.engine_config.offload_policy):
        return
    for name, param in engine.module.named_parameters():
        rows = param.shape[0]
        ranks = param.device_mesh.size(-1)
        if rows % math.ceil(rows / ranks):
            raise ArenaError(
                f"Offloading could corrupt {name}: its {rows} rows do not split evenly over {ranks} GPUs. Set "
                "actor_rollout_ref.actor.fsdp_config.fsdp_size or the number of GPUs to a divisor, or turn off "
                "param_offload and offload_policy."
            )


def shard_of(whole: torch.Tensor, like: DTensor) -> DTensor:
    return distribute_tensor(whole.to(like.dtype, copy=True), like.device_mesh, like.placements, src_data_rank=None)


def gathered(tensor: torch.Tensor) -> torch.Tensor:
    """Return the whole tensor on the device. With one rank it may be the weight itself."""
    return tensor.to(tensor.device_mesh.device_type).full_tensor() if isinstance(tensor, DTensor) else tensor


def whole_of(tensor: torch.Tensor) -> torch.Tensor:
    return gathered(tensor).to("cpu", copy=True)
