"""Weights in memory that the processes of one node share.

The memory is a file without a name, so it needs no room in /dev/shm, and nothing is left when its processes end.
"""

import math
import mmap
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

_ALIGNMENT = 64


class Place(NamedTuple):
    start: int
    dtype: torch.dtype
    shape: tuple[int, ...]


@dataclass(frozen=True)
class SharedWeights:
    """What another process on the node needs to read them, for as long as their `WeightBuffer` holds them."""

    path: str
    size: int
    places: dict[str, Place]

    def read(self) -> dict[str, torch.Tensor]:
        """Map the weights without a copy. They stay valid after the buffer is closed."""
        memory = self.memory()
        weights = {}
        for name, (start, dtype, shape) in self.places.items():
            weights[name] = memory[start : start + math.prod(shape) * dtype.itemsize].view(dtype).view(shape)
        return weights

    def memory(self) -> torch.Tensor:
        with open(self.path, "r+b") as file:
            # One call maps all pages, where touching them would fault on each.
            mapped = mmap.mmap(file.fileno(), self.size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        return torch.frombuffer(mapped, dtype=torch.uint8)


class WeightBuffer:
    """It holds the last two buckets, so that one is written while the other is read.

    Each gets new memory, because vLLM keeps a layer's weights until it has them all.
    """

    def __init__(self) -> None:
        self._descriptors: list[int] = []

    def write(self, weights: Mapping[str, torch.Tensor], dtype: torch.dtype) -> SharedWeights:
        """Copy weights in from any device, in this precision."""
        places = {}
        size = 0
        for name, weight in weights.items():
            places[name] = Place(size, dtype, tuple(weight.shape))
            size += math.ceil(weight.numel() * dtype.itemsize / _ALIGNMENT) * _ALIGNMENT
        shared = self._allocate(size, places)
        for name, target in shared.read().items():
            target.copy_(weights[name])
        return shared

    def relay(self, elsewhere: SharedWeights, memory: np.ndarray) -> SharedWeights:
        """Copy in the memory of weights that are shared on another node."""
        shared = self._allocate(elsewhere.size, elsewhere.places)
        shared.memory().numpy()[:] = memory
        return shared

    def close(self) -> None:
        self._keep(0)

    def _keep(self, count: int) -> None:
        while len(self._descriptors) > count:
            os.close(self._descriptors.pop(0))

    def _allocate(self, size: int, places: dict[str, Place]) -> SharedWeights:
        self._keep(1)
        descriptor = os.memfd_create("verl-arena-weights")
        self._descriptors.append(descriptor)
        os.ftruncate(descriptor, size)
        return SharedWeights(f"/proc/{os.getpid()}/fd/{descriptor}", size, places)
