"""Sequence parallelism takes verl's own pass. The driver asks about it too, and must not import verl's engines."""

from omegaconf import DictConfig

NO_LEGAL_MOVES = (
    "Training on say(choices=...) reads the legal moves' logits, so it needs a ulysses_sequence_parallel_size of 1."
)


def splits_passes(owner: DictConfig, engine: DictConfig) -> bool:
    """Tell whether the actor's or the critic's config splits each pass over ranks. verl has the key in both."""
    return max(owner.ulysses_sequence_parallel_size, engine.ulysses_sequence_parallel_size) > 1


def actor_splits_passes(config: DictConfig) -> bool:
    actor = config.actor_rollout_ref.actor
    return splits_passes(actor, actor.fsdp_config)
