"""Attention over a batch whose rows come and go.

transformers' caches hold one padded rectangle, so every arrival and departure copies all of it. Here each row has a
slot and a length of its own, and the model reaches them through transformers' attention interface.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from verl_arena.models.attention import causal_attention, visible, window_of
from verl_arena.samplers.embedded.prefixes import Fill

ATTENTION = "verl_arena_slots"
_GROWTH = 64


class KVStore:
    """Keys and values by layer, each shaped (slot, head, position, dimension)."""

    def __init__(self, device: torch.device, capacity: int) -> None:
        """`capacity` is the most that slots times positions may come to."""
        self._device, self._capacity = device, capacity
        self._layers: dict[torch.nn.Module, tuple[torch.Tensor, ...]] = {}
        self._slots = self._length = 0
        self._fills: Sequence[Fill] = ()

    @property
    def bytes(self) -> int:
        return sum(tensor.nbytes for tensors in self._layers.values() for tensor in tensors)

    def reserve(self, slots: int, length: int) -> None:
        """Make room for so many rows of up to this length. Whatever lies beyond either may be dropped."""
        if slots <= self._slots and length <= self._length:
            return
        roomy_length = length + max(_GROWTH, length // 8)
        self._slots = max(self._slots, -(-slots // 8) * 8)
        self._length = roomy_length if length > self._length else self._length
        if self._slots * self._length > self._capacity:
            self._slots = slots
            self._length = min(roomy_length, self._capacity // slots)
        for layer, tensors in self._layers.items():
            self._layers[layer] = tuple(map(self._resized, tensors))
            # The smaller tensors' blocks fit nothing later, and torch would keep them from the GPU's other processes.
            torch.cuda.empty_cache()

    def copy(self, source: int, target: int, length: int) -> None:
        for tensors in self._layers.values():
            for tensor in tensors:
                tensor[target, :, :length] = tensor[source, :, :length]

    def begin_prefill(self, fills: Sequence[Fill]) -> torch.Tensor:
        """The next pass is one packed row of the prompts' unshared tokens. Returns its position ids."""
        self._fills = fills
        return torch.cat([torch.arange(fill.shared, fill.length, device=self._device) for fill in fills])[None]

    def begin_decode(self, positions: Sequence[int]) -> torch.Tensor:
        """The next pass is one token for each of the first slots, at these positions. Returns its position ids."""
        self._fills = ()
        self._positions = torch.tensor(positions, device=self._device)
        self._rows = torch.arange(len(positions), device=self._device)
        self._ages = self._positions[:, None] - torch.arange(max(positions) + 1, device=self._device)
        self._masks: dict[int | None, torch.Tensor] = {}
        return self._positions[:, None]

    def attend(self, layer: Any, query: Any, key: Any, value: Any, scale: float | None, window: int | None) -> Any:
        if layer not in self._layers:
            self._layers[layer] = tuple(self._resized(new[:0, :, :0]) for new in (key, value))
        return (self._prefill if self._fills else self._decode)(self._layers[layer], query, key, value, scale, window)

    def _prefill(self, stored: Any, query: Any, key: Any, value: Any, scale: float | None, window: int | None) -> Any:
        outputs, start = [], 0
        for slot, length, donor, shared in self._fills:
            end = start + length - shared
            for tensor, new in zip(stored, (key, value), strict=True):
                tensor[slot, :, :shared] = tensor[donor, :, :shared]
                tensor[slot, :, shared:length] = new[0, :, start:end]
            keys, values = (tensor[slot : slot + 1, :, :length] for tensor in stored)
            outputs.append(causal_attention(query[:, :, start:end], keys, values, scale, window))
            start = end
        return torch.cat(outputs, dim=2).transpose(1, 2).contiguous()

    def _decode(self, stored: Any, query: Any, key: Any, value: Any, scale: float | None, window: int | None) -> Any:
        rows, length = self._ages.shape
        for tensor, new in zip(stored, (key, value), strict=True):
            tensor[self._rows, :, self._positions] = new[:, :, 0]
        if window not in self._masks:
            self._masks[window] = visible(self._ages, window)[:, None, None]
        # The query heads that share a key head stand in for a sequence, so the keys are never repeated.
        grouped = query.reshape(rows, key.shape[1], -1, query.shape[-1])
        keys, values = (tensor[:rows, :, :length] for tensor in stored)
        output = scaled_dot_product_attention(grouped, keys, values, self._masks[window], scale=scale)
        return output.reshape(rows, 1, query.shape[1], -1)

    def _resized(self, old: torch.Tensor) -> torch.Tensor:
        # Zeros, because a masked-out NaN would still poison the sum.
        new = old.new_zeros(self._slots, old.shape[1], self._length, old.shape[3])
        kept = old[: self._slots, :, : self._length]
        new[: kept.shape[0], :, : kept.shape[2]] = kept
        return new


def _attention(module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **kwargs: Any) -> tuple[Any, None]:
    store: KVStore = kwargs["kv_store"]
    return store.attend(module, query, key, value, kwargs.get("scaling"), window_of(module, kwargs)), None


AttentionInterface.register(ATTENTION, _attention)
