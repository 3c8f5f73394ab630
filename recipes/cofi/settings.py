"""`arena.recipe.router`."""

from dataclasses import dataclass

from verl_arena import Count, NonNegative, Positive, Share, Strict


@dataclass(frozen=True)
class RouterSettings(Strict):
    buckets: Count = 8192
    """The number of embeddings that the router hashes words into."""
    width: Count = 64
    """The dimension of the router's embeddings."""
    hidden: Count = 128
    """The number of units in the router's hidden layer."""
    lr: Positive = 1e-3
    """The router's learning rate."""
    buffer: Count = 50_000
    """The maximum number of examples in the router's replay buffer."""
    batch: Count = 64
    """The number of examples in one update of the router."""
    min_chance: Share = 0.05
    """The floor on the selection probability p in an example's importance weight 1 / p."""
    max_weight: Positive = 3.0
    """The maximum importance weight of an example. A larger weight is clipped."""
    warmup: NonNegative = 25
    """The number of initial training steps in which only the router is trained."""
    warmup_replays: NonNegative = 8
    """The number of router updates in each warm-up step."""
    replays: NonNegative = 4
    """The number of router updates in each step after the warm-up."""
