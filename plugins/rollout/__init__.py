"""The samplers, as rollout replicas of verl. Both kinds of server take adapters and requests in the same form."""

from verl.workers.rollout.replica import RolloutReplicaRegistry


def _vllm_replica() -> type:
    from verl_arena.plugins.rollout.vllm import VllmReplica

    return VllmReplica


def _embedded_replica() -> type:
    from verl_arena.plugins.rollout.embedded import EmbeddedReplica

    return EmbeddedReplica


# Each is imported only by a run that uses it.
RolloutReplicaRegistry.register("arena_vllm", _vllm_replica)
RolloutReplicaRegistry.register("arena_embedded", _embedded_replica)
