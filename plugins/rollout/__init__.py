"""The samplers, as rollout replicas of verl. Both kinds of server take adapters and requests in the same form."""

from collections.abc import Mapping, Sequence
from typing import Any

import ray
from safetensors.torch import save
from verl.workers.rollout.replica import RolloutReplicaRegistry

from verl_arena.policies.adapters import Adapter


def _vllm_replica() -> type:
    from verl_arena.plugins.rollout.vllm import VllmReplica

    return VllmReplica


def _embedded_replica() -> type:
    from verl_arena.plugins.rollout.embedded import EmbeddedReplica

    return EmbeddedReplica


# Each is imported only by a run that uses it.
RolloutReplicaRegistry.register("arena_vllm", _vllm_replica)
RolloutReplicaRegistry.register("arena_embedded", _embedded_replica)


def wake_with_adapters(servers: Sequence[Any], adapters: Mapping[str, Adapter], asleep: bool) -> None:
    """Wake in verl's order: weights, then the new adapters, then the KV cache. No shared disk is needed."""
    if asleep:
        ray.get([server.wake_up.remote(tags=["weights"]) for server in servers])
    for policy, adapter in adapters.items():
        weights = ray.put(save(adapter.weights))
        ray.get([server.load_policy.remote(policy, adapter.config, weights) for server in servers])
    if asleep:
        ray.get([server.wake_up.remote(tags=["kv_cache"]) for server in servers])
