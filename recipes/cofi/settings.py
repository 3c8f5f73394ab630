"""`arena.recipe.router`."""

from dataclasses import dataclass

from verl_arena import Count, NonNegative, Positive, Share, Strict


@dataclass(frozen=True)
class RouterSettings(Strict):
    buckets: Count = 8192
    """Words are hashed into this many embeddings."""
    width: Count = 64
    """Of an embedding."""
    hidden: Count = 128
    """Units in the hidden layer."""
    lr: Positive = 1e-3
    """The router's own learning rate."""
    buffer: Count = 50_000
    """The most examples that it keeps."""
    batch: Count = 64
    """Examples in one of its updates."""
    min_chance: Share = 0.05
    """An example weighs 1 over its chance of being chosen, with the chance floored and the weight clipped."""
    max_weight: Positive = 3.0
    """The most that an example weighs."""
    warmup: NonNegative = 25
    """Steps in which only the router learns."""
    warmup_replays: NonNegative = 8
    """The router's own updates in each of those steps."""
    replays: NonNegative = 4
    """And in each later step."""
