"""What training on legal moves needs of the config. The driver asks too, and must not import verl's engines."""

from omegaconf import DictConfig

NEEDS_WHOLE_LOGITS = (
    "Training on say(choices=...) reads the legal moves' logits, so it needs "
    "actor_rollout_ref.model.use_fused_kernels=false and a ulysses_sequence_parallel_size of 1."
)


def has_whole_logits(config: DictConfig) -> bool:
    own = config.actor_rollout_ref
    return not own.model.use_fused_kernels and own.actor.fsdp_config.ulysses_sequence_parallel_size == 1
