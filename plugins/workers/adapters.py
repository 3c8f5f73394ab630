"""Several policies taking turns in the single LoRA slot of verl's FSDP2 engine."""

import json
from typing import Any

import torch
from peft.tuners.lora import LoraLayer

from verl_arena.plugins.workers.shards import require_whole_shards, settle, shard_of, state_device, whole_of
from verl_arena.policies.adapters import Adapter, resized
from verl_arena.storage.checkpoint import PolicyState


class AdapterStore:
    """Holds this rank's shards and optimizer state of the policies that are not active.

    The parameters and the optimizer stay the same objects, because FSDP and verl keep references to them.
    """

    def __init__(self, engine: Any) -> None:
        self._device = next(engine.module.parameters()).device_mesh.device_type
        require_whole_shards(engine, self._device)
        self._engine = engine
        self._params = {
            name.replace(".default.", "."): param
            for name, param in engine.module.named_parameters()
            if param.requires_grad
        }
        self._slot = engine.module.peft_config["default"]
        self._ranks: dict[str, int] = {}
        self._active_rank = self._slot.r
        self._inactive: dict[str, dict[str, tuple[torch.Tensor, dict[str, Any]]]] = {}
        self._active: str | None = None

    @torch.no_grad()
    def select(self, policy: str) -> None:
        if policy == self._active:
            return
        incoming = self._inactive.pop(policy)
        self._settle()
        state, outgoing = self._engine.optimizer.state, {}
        for name, param in self._params.items():
            # Fetched afresh each time: offloading replaces the local tensor.
            local = param.data.to_local()
            outgoing[name] = (local.clone(), state.pop(param, {}))
            shard, state[param] = incoming[name]
            local.copy_(shard)
        if self._active is not None:
            self._inactive[self._active] = outgoing
        self._active = policy
        self._scale_for(self._ranks[policy])

    def clear(self) -> None:
        """Drop every policy. The active one's weights stay in the slot until another is selected."""
        self._inactive.clear()
        self._engine.optimizer.state.clear()
        self._active = None
        self._scale_for(self._slot.r)

    def add(self, policy: str, state: PolicyState) -> None:
        """Take this rank's part of a policy's whole tensors. One of a lower rank is filled up with zeros."""
        self._ranks[policy] = state.adapter.config["r"]
        weights = state.adapter.at_rank(self._slot.r).weights
        moments: dict[str, dict[str, torch.Tensor]] = {name: {} for name in self._params}
        for key, value in state.optimizer.items():
            name, _, kind = key.partition("/")
            param, value = self._params[name], resized(name, value, self._slot.r)
            is_moment = value.shape == param.shape
            own = shard_of(value, param) if is_moment else value
            moments[name][kind] = own.to(state_device(self._engine, self._device, is_moment))
        self._inactive[policy] = {
            name: (shard_of(weights[name], param).to_local().to(param.device), moments[name])
            for name, param in self._params.items()
        }

    @torch.no_grad()
    def gather(self, with_optimizer: bool = False) -> PolicyState:
        """The active policy as whole tensors. Every rank must call it. The base stays where it is."""
        self._settle()
        config = self._slot.to_dict()
        config |= {"base_model_name_or_path": self._engine.model_config.path, "inference_mode": True}
        weights = {name: whole_of(param.data) for name, param in self._params.items()}
        optimizer = {}
        if with_optimizer:
            for name, param in self._params.items():
                for kind, value in self._engine.optimizer.state.get(param, {}).items():
                    optimizer[f"{name}/{kind}"] = resized(name, whole_of(value), self._active_rank)
        adapter = Adapter(json.loads(json.dumps(config, default=sorted)), weights)
        return PolicyState(adapter.at_rank(self._active_rank), optimizer)

    def _scale_for(self, rank: int) -> None:
        """A policy of a lower rank than the slot's has the scale that it would have alone."""
        if rank != self._active_rank:
            for layer in self._engine.module.modules():
                if isinstance(layer, LoraLayer):
                    layer.scaling["default"] = self._slot.lora_alpha / rank
        self._active_rank = rank

    def _settle(self) -> None:
        settle(self._engine.module, self._device)
