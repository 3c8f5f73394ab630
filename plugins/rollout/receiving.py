"""How a bucket of full weights gets from the trainer's first rank to a sampler on any node."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import ray

from verl_arena.plugins.shared_weights import SharedWeights, WeightBuffer

NODE = "VERL_ARENA_NODE"
"""The variable that tells vLLM's worker processes which of Ray's nodes they are on."""
ByNode = Mapping[str, SharedWeights]


class Bucket(NamedTuple):
    node: str
    weights: SharedWeights
    memory: "ray.ObjectRef[np.ndarray] | None"
    """A copy in Ray's object store, if there are samplers on other nodes."""


def this_node() -> str:
    return ray.get_runtime_context().get_node_id()


class RelaysWeights:
    """The server's side. One server of each other node puts the bucket in that node's memory for all of them."""

    _relayed = WeightBuffer()

    async def node(self) -> str:
        return this_node()

    async def relay_weights(self, weights: SharedWeights, memory: np.ndarray) -> SharedWeights:
        return self._relayed.relay(weights, memory)

    async def close_relay(self) -> None:
        self._relayed.close()
