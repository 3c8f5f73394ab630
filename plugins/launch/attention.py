"""Choosing a trained model's attention, and whether its sequences are packed and share their prefixes."""

from dataclasses import dataclass
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from verl_arena.errors import ArenaError
from verl_arena.models.attention import PACKED, PACKED_SDPA, PACKED_VARLEN, flash_attn_kernel
from verl_arena.models.families import has_recurrent_layers, needs_eager, why_no_tree
from verl_arena.plugins.sequence_parallel import splits_passes

FLASH = "flash_attention_2"
_NAMES = {
    FLASH: "FlashAttention",
    PACKED_VARLEN: "FlashAttention",
    PACKED_SDPA: "SDPA",
    "sdpa": "SDPA",
    "eager": "eager attention",
}


@dataclass(frozen=True)
class Attention:
    implementation: str
    packed: bool
    reasons: tuple[str, ...] = ()
    """Why it is not FlashAttention over shared prefixes, where the user did not ask for that."""

    @property
    def is_transformers_flash(self) -> bool:
        return "flash" in self.implementation

    def __str__(self) -> str:
        layout = "packed" if self.packed else "unpacked"
        name = _NAMES.get(self.implementation, self.implementation)
        return f"{layout} sequences on {name}" + (f" ({'; '.join(self.reasons)})" if self.reasons else "")


@dataclass(frozen=True)
class Kernels:
    """What the workers can run."""

    no_flash: str | None
    """Why no FlashAttention kernel can run, if so."""
    has_flash_attn: bool
    """torch's kernel serves our attention. transformers' own needs the package flash-attn."""

    @classmethod
    def of(cls, device: str, engine: DictConfig) -> "Kernels":
        if device == "cpu":
            return cls("FlashAttention needs a GPU", False)
        if precision_of(engine) in ("fp32", "float32"):
            return cls("FlashAttention has no fp32", False)
        if torch.cuda.is_available() and torch.cuda.get_device_capability()[0] < 8:
            return cls("FlashAttention needs an Ampere GPU or a later one", False)
        return cls(None, flash_attn_kernel() is not None)

    @property
    def no_package(self) -> str | None:
        """Say why transformers' FlashAttention cannot run, if so."""
        return self.no_flash or (None if self.has_flash_attn else "flash-attn is missing, or built for another torch")


def choose_attention(
    named: str | None, pack: bool, shape: Any, kernels: Kernels, needs: str | None = None
) -> Attention:
    """`shape` is the model's transformers config. `needs` names a setting that needs transformers' FlashAttention."""
    no_tree = f"{needs} needs verl's own forward pass" if needs else why_no_tree(shape)
    if pack and not no_tree and named in (None, FLASH, "sdpa", *PACKED):
        if named in ("sdpa", PACKED_SDPA):
            return Attention(PACKED_SDPA, True)
        if kernels.no_flash:
            return Attention(PACKED_SDPA, True, (kernels.no_flash,))
        return Attention(PACKED_VARLEN, True)

    if not no_tree and named not in (None, "eager"):
        no_tree = f"{named} was asked for"
    reasons = [f"no shared prefixes: {no_tree}"] if pack and no_tree else []
    if named in (None, PACKED_VARLEN):
        named = "sdpa" if kernels.no_package else FLASH
        reasons += filter(None, [kernels.no_package])
    if named not in ("sdpa", "eager", PACKED_SDPA):
        return Attention(named, pack and not has_recurrent_layers(shape), tuple(reasons))
    if named != "eager" and needs_eager(shape):
        return Attention("eager", False, (*reasons, f"SDPA does not compute {shape.model_type}'s attention"))
    return Attention("eager" if named == "eager" else "sdpa", False, tuple(reasons))


def settle_attention(config: DictConfig, key: str, shape: Any, here: bool) -> Attention:
    """Choose for the model at `key`, and write the choice into the config. `here`: the workers run on this machine."""
    model = OmegaConf.select(config, key)
    is_critic = key == "critic.model"
    if is_critic:
        owner, engine = config.critic, config.critic.fsdp
    else:
        owner, engine = config.actor_rollout_ref.actor, config.actor_rollout_ref.actor.fsdp_config
    policies = config.actor_rollout_ref.model
    named = model.override_config.get("attn_implementation") or policies.override_config.get("attn_implementation")
    kernels = Kernels.of(config.trainer.device, engine)
    needs = None
    if splits_passes(owner, engine):
        needs = "ulysses_sequence_parallel_size above 1"
    elif is_critic and model.use_liger:
        needs = f"{key}.use_liger=true"
    attention = choose_attention(named, model.use_remove_padding, shape, kernels, needs)

    lacking = kernels.no_package if attention.implementation == FLASH else kernels.no_flash
    if named == FLASH and lacking and here:
        raise ArenaError(f"{key}.override_config.attn_implementation={FLASH}, but {lacking}. Unset it.")
    if needs and not attention.is_transformers_flash:
        raise ArenaError(f"{needs} needs FlashAttention from flash-attn, and {key} has {attention}.")
    OmegaConf.update(model, "override_config.attn_implementation", attention.implementation, force_add=True)
    model.use_remove_padding = attention.packed
    return attention


def precision_of(engine: DictConfig) -> str:
    """Of the passes. The weights are kept in fp32."""
    return OmegaConf.select(engine, "mixed_precision.param_dtype", default="bf16")
