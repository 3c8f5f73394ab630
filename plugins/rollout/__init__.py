"""The samplers, as rollout replicas of verl. Both kinds of server take adapters and requests in the same form."""

import functools
import importlib

from verl.workers.rollout.replica import RolloutReplicaRegistry

from verl_arena.plugins.names import SCORING


def _replica(engine: str, name: str) -> type:
    """Each engine is imported only by a run that uses it."""
    return getattr(importlib.import_module(f"{__name__}.{engine}"), name)


for _engine, _name in {"vllm": "VllmReplica", "embedded": "EmbeddedReplica"}.items():
    RolloutReplicaRegistry.register(f"arena_{_engine}", functools.partial(_replica, _engine, _name))
    RolloutReplicaRegistry.register(f"arena_{_engine}{SCORING}", functools.partial(_replica, _engine, "ScorerReplica"))
