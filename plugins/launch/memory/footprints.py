"""The bytes that one model instance takes on each of its GPUs, to train and to sample."""

from dataclasses import dataclass, field

import torch
from omegaconf import DictConfig
from verl.utils.torch_dtypes import PrecisionType

from verl_arena.models.memory import FP32, ModelSize
from verl_arena.plugins.instance_config import sampler_rank
from verl_arena.plugins.launch.attention import precision_of
from verl_arena.plugins.launch.keys.paths import MODEL
from verl_arena.plugins.launch.models import lora_options, shape_of
from verl_arena.plugins.policy_loss import needs_reference
from verl_arena.settings.seats import ModelInstance

GIB = 2**30
CONTEXT = GIB
"""What a process on a GPU takes for CUDA and NCCL themselves."""
_CUDA_GRAPHS = GIB
_LOGIT_COPIES = 6
"""vLLM's sampler holds several copies of a batch's logits, as when it sorts them for top-p."""


@dataclass(frozen=True)
class Training:
    """One trained model or critic. The amounts are for one rank."""

    idle: float
    """It stays on the GPU between updates."""
    parts: dict[str, float]
    """All that is on the GPU at the peak of an update, by name."""
    host: float
    """Offloaded weights and optimizer state, and the reference of a fully fine-tuned policy."""

    @property
    def peak(self) -> float:
        return sum(self.parts.values())


@dataclass(frozen=True)
class Footprint:
    instance: ModelInstance
    size: ModelSize
    rollout: DictConfig
    longest: int
    """The tokens of a prompt and its answer at their limits."""
    on_gpu: bool
    overlaps: bool
    """Whether the samplers work during the update."""
    slot_weights: int
    """The weights of one adapter in a sampler, where each has room for the highest rank."""
    training: dict[str, Training] = field(default_factory=dict)
    """By what is trained: the model, and the critic."""

    @classmethod
    def of(cls, instance: ModelInstance, config: DictConfig) -> "Footprint":
        """`config` is the instance's own."""
        own = config.actor_rollout_ref
        lora = lora_options(config, instance.rank) if instance.rank else None
        size = ModelSize.of(shape_of(config, MODEL), lora, own.model.trust_remote_code)
        longest = config.data.max_prompt_length + config.data.max_response_length
        training = {}
        if instance.ranks:
            has_reference = needs_reference(config, instance.ranks)
            parts = own.model, own.actor, own.actor.fsdp_config
            training[instance.name] = _training(config, size, *parts, len(instance.ranks), has_reference)
        if instance.ranks and config.critic.enable:
            critic = ModelSize.of(shape_of(config, "critic.model"), None, config.critic.model.trust_remote_code)
            training["the critic"] = _training(config, critic, config.critic.model, config.critic, config.critic.fsdp)
        on_gpu = config.trainer.device != "cpu"
        sampled = size
        if (rank := sampler_rank(instance)) > instance.rank:
            sampled = ModelSize.of(shape_of(config, MODEL), lora_options(config, rank), own.model.trust_remote_code)
        overlaps = bool(config.arena.off_policy_steps)
        return cls(instance, size, own.rollout, longest, on_gpu, overlaps, sampled.adapter_weights, training)

    @property
    def is_vllm(self) -> bool:
        return "vllm" in self.rollout.name

    @property
    def sleeps(self) -> bool:
        """Whether the sampler makes room for an update on its GPU."""
        can_sleep = not self.is_vllm or (self.rollout.free_cache_engine and self.rollout.get("enable_sleep_mode", True))
        return can_sleep and not self.overlaps

    def sampler_weights(self, ways: int) -> float:
        adapters = (len(self.instance.ranks) + len(self.instance.frozen_adapters) + 1) * self.slot_weights
        return (self.size.weights / ways + adapters) * _bytes_of(self.rollout.dtype)

    def sampler_work(self) -> float:
        """The activations of the sampler's largest batch."""
        size, rollout = self.size, self.rollout
        hidden = rollout.max_num_batched_tokens * (4 * size.width + 3 * size.mlp_width) * _bytes_of(rollout.dtype)
        return hidden + rollout.max_num_seqs * size.vocabulary * FP32 * _LOGIT_COPIES + self._graphs

    def an_answer(self, ways: int) -> float:
        return self.size.cached_numbers(self.longest, ways) * _bytes_of(self.rollout.dtype)

    def asleep(self, ways: int) -> float:
        """vLLM moves its weights to the host and keeps its graphs. The embedded sampler keeps its weights."""
        return self._graphs if self.is_vllm else self.sampler_weights(ways)

    @property
    def _graphs(self) -> float:
        return _CUDA_GRAPHS if self.is_vllm and not self.rollout.enforce_eager else 0


def _training(
    config: DictConfig,
    size: ModelSize,
    model: DictConfig,
    owner: DictConfig,
    engine: DictConfig,
    policies: int = 1,
    has_reference: bool = False,
) -> Training:
    """`owner` is the actor's or the critic's section, and `engine` its FSDP section."""
    ranks = config.trainer.nnodes * config.trainer.n_gpus_per_node
    shards = engine.fsdp_size if 0 < engine.fsdp_size < ranks else ranks
    trained = size.adapter_weights or size.weights
    weights = FP32 * (size.weights + policies * size.adapter_weights) / shards
    moments = 2 * FP32 * policies * trained / shards
    gradient = FP32 * trained / shards

    number = _bytes_of(precision_of(engine))
    tokens = owner.ppo_max_token_len_per_gpu
    if not owner.use_dynamic_bsz:
        longest = config.data.max_prompt_length + config.data.max_response_length
        tokens = (owner.ppo_micro_batch_size_per_gpu or 1) * longest
    whole_logits = engine.ulysses_sequence_parallel_size > 1 and not model.use_fused_kernels
    device = "cpu" if config.trainer.device == "cpu" else "cuda"
    a_pass = size.pass_bytes(tokens, number, model.enable_gradient_checkpointing, device, whole_logits)
    a_pass += number * (size.gathered_weights if engine.reshard_after_forward else size.weights)
    if not size.adapter_weights:
        # Gradients are whole until they are reduced. After the passes, Adam makes one more copy of its moments.
        is_deferred = engine.get("use_no_sync_for_gradient_accumulation")
        a_pass = max(a_pass + FP32 * (size.weights if is_deferred else size.gathered_weights), gradient)

    parts = {"weights": weights, "gradient and optimizer": gradient + moments, "forward/backward": a_pass}
    offloaded = weights * engine.param_offload + moments * engine.optimizer_offload
    reference = weights if has_reference and not size.adapter_weights else 0
    if engine.offload_policy:
        return Training(0, {"forward/backward": a_pass}, weights + moments + gradient + reference)
    return Training(weights + moments - offloaded, parts, offloaded + reference)


def _bytes_of(precision: str) -> int:
    dtype: torch.dtype = torch.bfloat16 if precision in ("auto", "half") else PrecisionType.to_dtype(precision)
    return dtype.itemsize
