"""Where a policy stands at step 0."""

from pathlib import Path

from verl_arena.policies.adapters import Adapter
from verl_arena.settings.run import Settings
from verl_arena.utils.seeds import derive_seed


def starting_adapter(settings: Settings, policy: str, shape: Adapter) -> Adapter:
    """The one that the config names, or else a fresh one. `shape` is any adapter that fits the model."""
    own = settings.policies[policy]
    if own.adapter:
        adapter = Adapter.load(Path(own.adapter))
        adapter.require_shape_of(shape, own.adapter)
        return adapter
    return shape.fresh(derive_seed(settings.arena.seed, "policy", policy), own.init_std)
