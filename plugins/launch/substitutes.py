"""Settings of verl's that a run replaces by what does the same here."""

from collections.abc import Iterator

from omegaconf import DictConfig, OmegaConf

from verl_arena.hydra_config.overrides import given_keys
from verl_arena.plugins.launch.keys.paths import ACTOR, MODEL, ROLLOUT
from verl_arena.plugins.names import SCORED_AT_ONCE
from verl_arena.plugins.sequence_parallel import actor_splits_passes
from verl_arena.settings.distillation import ONLY_TEACHER, TEACHER


def substitute(config: DictConfig) -> Iterator[str]:
    """Change the config in place, and yield a note for each change that a user could notice."""
    model, optim = config.actor_rollout_ref.model, config.actor_rollout_ref.actor.optim
    if model.use_fused_kernels and not actor_splits_passes(config):
        model.use_fused_kernels = False
        yield f"{MODEL}.use_fused_kernels has no effect: logits are always made in chunks, and only for the loss"
    for key in (f"{ACTOR}.strategy", "critic.strategy"):
        if OmegaConf.select(config, key) == "fsdp":
            OmegaConf.update(config, key, "fsdp2")
            yield f"{key}=fsdp runs on FSDP2, which computes the same"
    if config.critic.enable and config.actor_rollout_ref.actor.ppo_mini_batch_size != config.data.train_batch_size:
        yield "the critic takes one optimizer step per training step, where verl's takes one for each mini-batch"
    if config.distillation.enabled:
        yield from _for_teachers(config)
    if optim.warmup_style is not None:
        optim.lr_scheduler_type = optim.warmup_style
        optim.warmup_style = None
    # verl would start them, and they would get no work.
    config.reward.num_workers = 0


def _for_teachers(config: DictConfig) -> Iterator[str]:
    given = given_keys(config)
    single = f"distillation.teacher_models.{ONLY_TEACHER}.model_path"
    seat = config.arena.roles.get(TEACHER) or {}
    is_replaced = len(config.distillation.teacher_models) > 1 or any(map(seat.get, ("policy", "model", "adapter")))
    if is_replaced and single in given:
        yield f"{single} has no effect: further teacher_models, or arena.roles.{TEACHER}, take its place"

    rollout = config.actor_rollout_ref.rollout
    if config.trainer.device == "cpu" or "vllm" not in rollout.name:
        return
    in_a_pass = min(rollout.max_num_batched_tokens, SCORED_AT_ONCE)
    for key, value in {"max_num_batched_tokens": in_a_pass, "enable_chunked_prefill": True}.items():
        if rollout[key] != value and f"{ROLLOUT}.{key}" in given:
            yield f"{ROLLOUT}.{key} is set to {value}: vLLM reserves no memory for the logits of a turn that it scores"
        rollout[key] = value
