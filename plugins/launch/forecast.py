"""What a prepared run will cost: generations a step, and memory."""

import torch
from omegaconf import DictConfig
from verl.utils.torch_dtypes import PrecisionType

from verl_arena.errors import ArenaError
from verl_arena.models.memory import ModelSize, is_plain_language_model
from verl_arena.plugins.instance_config import instance_config, instances_in
from verl_arena.plugins.launch.attention import precision_of
from verl_arena.plugins.launch.keys.paths import ACTOR, MODEL, ROLLOUT
from verl_arena.plugins.launch.models import lora_options, shape_of
from verl_arena.plugins.launch.preflight import Plan
from verl_arena.plugins.launch.rehearsal import generations_an_episode
from verl_arena.samplers.embedded import device_memory
from verl_arena.settings.seats import ModelInstance


def generation_lines(plan: Plan) -> list[str]:
    if any(line.startswith("generations") for line in plan.header):
        return []  # The recipe has counted its own.
    if not plan.train:
        return ["generations unknown, because the recipe makes its problems as it goes"]
    try:
        each = generations_an_episode(plan.arena, plan.train[0])
    except ArenaError as error:
        return [f"generations unknown, because an episode of made-up answers did not end: {error}"]
    settings = plan.arena.settings
    episodes = plan.loop.batch_size * settings.samples
    return [
        f"generations about {episodes * each:,.0f} a step ({each:.3g} an episode, with replays and judges), "
        f"of up to {settings.sampling.max_tokens:,} tokens"
    ]


def memory_lines(plan: Plan, config: DictConfig, here: bool) -> list[str]:
    """`here`: the run would use this machine's devices."""
    instances = instances_in(config, plan.arena.settings)
    lines = []
    for instance in instances:
        lines += [f"for         {instance.name}, on {instance.model.path}"] if len(instances) > 1 else []
        lines += _memory_of(instance, instance_config(config, instance), here)
    if sum(bool(instance.ranks and not instance.gpus) for instance in instances) > 1:
        lines.append("note: on shared GPUs, all that training takes but its passes adds up over the models")
    return lines


def _memory_of(instance: ModelInstance, config: DictConfig, here: bool) -> list[str]:
    model, rollout = config.actor_rollout_ref.model, config.actor_rollout_ref.rollout
    lora = lora_options(config, instance.rank) if instance.rank else None
    shape = shape_of(config, MODEL)
    if not is_plain_language_model(shape):
        return [f"memory      unknown for a model of the type {shape.model_type}"]
    size = ModelSize.of(shape, lora, model.trust_remote_code)
    longest = config.data.max_prompt_length + config.data.max_response_length
    resident, a_pass = _training_bytes(config, size, instance, longest)
    number = _bytes_of(rollout.dtype) / rollout.tensor_model_parallel_size
    weights, an_answer = size.weights * number, size.cached_a_token * longest * number
    on_cpu, training = config.trainer.device == "cpu", sum(resident.values()) + a_pass
    parts = ", ".join(f"{name} {_gib(amount)}" for name, amount in resident.items())
    adapters = f" in the base, and {size.adapter_weights / 1e6:,.2f} M in each policy" if lora else ""
    lines = [
        f"weights     {size.weights / 1e6:,.1f} M{adapters}",
        f"memory      estimated for each {'rank, without Python and Ray' if on_cpu else 'GPU'}",
        *([f"            training {_gib(training)}: {parts}, a pass {_gib(a_pass)}"] if instance.ranks else []),
        f"            sampling {_gib(weights)}, and {_gib(an_answer)} for each answer of full length, in "
        f"{rollout.gpu_memory_utilization:.0%} of the {'memory' if on_cpu else 'GPU'}",
    ]
    if here and not on_cpu:
        total = device_memory("cuda")
        if instance.ranks and training > total:
            lines.append(f"warning: this GPU has {_gib(total)}. Lower {ACTOR}.ppo_max_token_len_per_gpu, or offload.")
        if weights + an_answer > rollout.gpu_memory_utilization * total:
            lines.append(f"warning: this GPU has {_gib(total)}. Raise {ROLLOUT}.gpu_memory_utilization.")
    return lines


def _training_bytes(
    config: DictConfig, size: ModelSize, instance: ModelInstance, longest: int
) -> tuple[dict[str, float], float]:
    """What stays on the device through an update, by name, and what one pass adds."""
    model, actor = config.actor_rollout_ref.model, config.actor_rollout_ref.actor
    engine, ranks = actor.fsdp_config, config.trainer.nnodes * config.trainer.n_gpus_per_node
    shards = engine.fsdp_size if 0 < engine.fsdp_size < ranks else ranks
    resident = {"base": size.base_bytes(shards), "policies": size.policies_bytes(len(instance.ranks), shards)}
    if not instance.rank:
        resident = {"weights, gradient and optimizer": size.trained_bytes(shards)}
    if engine.offload_policy:
        resident = dict.fromkeys(resident, 0.0)
    if config.critic.enable:
        critic = ModelSize.of(shape_of(config, "critic.model"), None, config.critic.model.trust_remote_code)
        resident["critic"] = critic.trained_bytes(ranks)
    tokens = actor.ppo_max_token_len_per_gpu
    if not actor.use_dynamic_bsz:
        tokens = actor.ppo_micro_batch_size_per_gpu * longest
    number = _bytes_of(precision_of(engine))
    return resident, size.pass_bytes(tokens, number, model.enable_gradient_checkpointing, not model.use_fused_kernels)


def _bytes_of(precision: str) -> int:
    dtype: torch.dtype = torch.bfloat16 if precision in ("auto", "half") else PrecisionType.to_dtype(precision)
    return dtype.itemsize


def _gib(amount: float) -> str:
    return f"{amount / 2**30:,.2f} GiB"
