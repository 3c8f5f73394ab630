"""A policy that is all of the weights in verl's FSDP2 engine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from transformers.core_model_loading import revert_weight_conversion

from verl_arena.models.families import load_model
from verl_arena.models.saving import save_weights
from verl_arena.models.settings import ModelSettings
from verl_arena.plugins.shared_weights import SharedWeights, WeightBuffer
from verl_arena.plugins.workers.shards import gathered, require_whole_shards, settle, shard_of, state_device

_BUCKET_BYTES = 2**29
"""In fp32. Every rank holds a gathered bucket on its device."""


class FullWeights:
    """Every rank must make the same calls."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self._params = dict(engine.module.named_parameters())
        self._device = next(iter(self._params.values())).device_mesh.device_type
        self._is_first = torch.distributed.get_rank() == 0
        self.buffer = WeightBuffer()
        require_whole_shards(engine, self._device)

    def keep_start(self) -> None:
        """Hold this rank's part of the present weights in the host's memory, for `untrained`."""
        self._settle()
        self._start = {name: param.data.to_local().to("cpu", copy=True) for name, param in self._params.items()}

    @contextmanager
    def untrained(self) -> Iterator[None]:
        self._swap_start()
        try:
            yield
        finally:
            self._swap_start()

    def buckets(self) -> list[list[str]]:
        """The weights' names, in runs that are sent together."""
        buckets: list[list[str]] = [[]]
        size = 0
        for name, param in self._params.items():
            if buckets[-1] and size + param.nbytes > _BUCKET_BYTES:
                buckets.append([])
                size = 0
            buckets[-1].append(name)
            size += param.nbytes
        return buckets

    @torch.no_grad()
    def share(self, names: Sequence[str], dtype: torch.dtype, as_stored: bool) -> SharedWeights | None:
        """Put these weights in the first rank's buffer. `as_stored` gives the names and shapes of the model's files."""
        self._settle()
        weights = {name: self._params[name].data for name in names}
        if self._device != "cpu":
            # Half as much crosses between the GPUs. A CPU rounds as it copies into the buffer.
            weights = {name: weight.to(dtype) for name, weight in weights.items()}
        weights = {name: gathered(weight) for name, weight in weights.items()}
        if not self._is_first:
            return None
        if as_stored:
            weights = revert_weight_conversion(self._engine.module, weights)
        return self.buffer.write(weights, dtype)

    @torch.no_grad()
    def save_weights(self, folder: str) -> None:
        """As a model with its tokenizer, in fp32."""
        module = self._engine.module
        tied = {name for name, _ in module.named_parameters(remove_duplicate=False)} - self._params.keys()
        self._settle()
        weights = self._on_first_host({name: own for name, own in module.state_dict().items() if name not in tied})
        if self._is_first:
            save_weights(module, folder, weights)
            self._engine.model_config.get_processor().save_pretrained(folder)

    @torch.no_grad()
    def load_weights(self, folder: str) -> None:
        stored = load_model(ModelSettings(folder, None, self._engine.model_config.trust_remote_code), dtype="float32")
        self._settle()
        for name, param in self._params.items():
            param.data.to_local().copy_(shard_of(stored.get_parameter(name).data, param).to_local())

    def save_optimizer(self, folder: str) -> None:
        """Each rank writes its part, in a form that any number of ranks can read."""
        self._settle()
        state = self._engine.optimizer.state
        moments = {
            f"{name}/{kind}": value
            for name, param in self._params.items()
            for kind, value in state.get(param, {}).items()
        }
        dcp.save(moments, checkpoint_id=folder)

    def load_optimizer(self, folder: str) -> None:
        moments = {}
        for key, about in dcp.FileSystemReader(folder).read_metadata().state_dict_metadata.items():
            param = self._params[key.partition("/")[0]]
            moments[key] = torch.zeros_like(param.data) if about.size == param.shape else torch.zeros(about.size)
        dcp.load(moments, checkpoint_id=folder)
        for key, value in moments.items():
            name, _, kind = key.partition("/")
            param = self._params[name]
            device = state_device(self._engine, self._device, is_moment=value.shape == param.shape)
            self._engine.optimizer.state[param][kind] = value.to(device)

    def _on_first_host(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        wholes = ((name, gathered(tensor)) for name, tensor in tensors.items())
        return {name: whole.to("cpu", copy=True) for name, whole in wholes if self._is_first}

    @torch.no_grad()
    def _swap_start(self) -> None:
        self._settle()
        for name, param in self._params.items():
            local = param.data.to_local()
            incoming, self._start[name] = self._start[name], local.to("cpu", copy=True)
            local.copy_(incoming)

    def _settle(self) -> None:
        settle(self._engine.module, self._device)
