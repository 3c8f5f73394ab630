"""Several policies taking turns in the single LoRA slot of verl's FSDP2 engine."""

import json
import math
from typing import Any

import torch
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor, distribute_tensor

from verl_arena.errors import ArenaError
from verl_arena.policies.adapters import Adapter
from verl_arena.storage.checkpoint import PolicyState


class PolicyBank:
    """Holds this rank's shards and optimizer state of the policies that are not live.

    The parameters and the optimizer stay the same objects, because FSDP and verl keep references to them.
    """

    def __init__(self, engine: Any) -> None:
        self._device = next(engine.module.parameters()).device_mesh.device_type
        if self._device != "cpu" and (engine.engine_config.param_offload or engine.engine_config.offload_policy):
            _require_whole_shards(engine.module)
        self._engine = engine
        self._params = {
            name.replace(".default.", "."): param
            for name, param in engine.module.named_parameters()
            if param.requires_grad
        }
        self._sharded = [module for module in engine.module.modules() if isinstance(module, FSDPModule)]
        self._parked: dict[str, dict[str, tuple[torch.Tensor, dict[str, Any]]]] = {}
        self._live: str | None = None

    @torch.no_grad()
    def select(self, policy: str) -> None:
        if policy == self._live:
            return
        incoming = self._parked.pop(policy)
        self._settle()
        state, outgoing = self._engine.optimizer.state, {}
        for name, param in self._params.items():
            # Fetched afresh each time: offloading replaces the local tensor.
            local = param.data.to_local()
            outgoing[name] = (local.clone(), state.pop(param, {}))
            shard, state[param] = incoming[name]
            local.copy_(shard)
        if self._live is not None:
            self._parked[self._live] = outgoing
        self._live = policy

    def clear(self) -> None:
        """Drop every policy. The live one's weights stay in the slot until another is selected."""
        self._parked.clear()
        self._engine.optimizer.state.clear()
        self._live = None

    def add(self, policy: str, state: PolicyState) -> None:
        """Take this rank's part of a policy's whole tensors."""
        config = self._engine.engine_config
        moments_device = "cpu" if config.optimizer_offload or config.offload_policy else self._device
        # A fused optimizer reads its step counts on the device, and any other on the host.
        defaults = self._engine.optimizer.defaults
        counts_device = moments_device if defaults.get("fused") or defaults.get("capturable") else "cpu"
        moments: dict[str, dict[str, torch.Tensor]] = {name: {} for name in self._params}
        for key, value in state.optimizer.items():
            name, _, kind = key.partition("/")
            param = self._params[name]
            sharded = value.shape == param.shape
            moments[name][kind] = _shard(value, param).to(moments_device) if sharded else value.to(counts_device)
        self._parked[policy] = {
            name: (_shard(state.adapter.weights[name], param).to_local().to(param.device), moments[name])
            for name, param in self._params.items()
        }

    @torch.no_grad()
    def gather(self, with_optimizer: bool = False) -> PolicyState:
        """The live policy as whole tensors. Every rank must call it. The base stays where it is."""
        self._settle()
        config = self._engine.module.peft_config["default"].to_dict()
        config |= {"base_model_name_or_path": self._engine.model_config.path, "inference_mode": True}
        weights = {name: _whole(param.data) for name, param in self._params.items()}
        optimizer = {}
        if with_optimizer:
            for name, param in self._params.items():
                for kind, value in self._engine.optimizer.state.get(param, {}).items():
                    optimizer[f"{name}/{kind}"] = _whole(value)
        return PolicyState(Adapter(json.loads(json.dumps(config, default=sorted)), weights), optimizer)

    def _settle(self) -> None:
        # A forward-only pass can leave a gathered copy of the old weights in place, and offloading is asynchronous.
        for module in self._sharded:
            module.reshard()
        torch.get_device_module(self._device).synchronize()


def _require_whole_shards(module: Any) -> None:
    """verl offloads without waiting for the copy, and FSDP pads a short shard on the host before it has arrived."""
    for name, param in module.named_parameters():
        rows = param.shape[0]
        ranks = param.device_mesh.size(-1)
        if rows % math.ceil(rows / ranks):
            raise ArenaError(
                f"Offloading could corrupt {name}: its {rows} rows do not split evenly over {ranks} GPUs. Set "
                "actor_rollout_ref.actor.fsdp_config.fsdp_size or the number of GPUs to a divisor, or turn off "
                "param_offload and offload_policy."
            )


def _shard(whole: torch.Tensor, like: DTensor) -> DTensor:
    return distribute_tensor(whole.to(like.dtype, copy=True), like.device_mesh, like.placements, src_data_rank=None)


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    if isinstance(tensor, DTensor):
        tensor = tensor.to(tensor.device_mesh.device_type).full_tensor()
    return tensor.to("cpu", copy=True)
