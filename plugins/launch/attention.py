"""Choosing a trained model's attention, and whether its sequences are packed."""

import importlib
from dataclasses import dataclass
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from verl_arena.errors import ArenaError
from verl_arena.models.attention import PACKABLE, PACKED_SDPA
from verl_arena.models.families import has_recurrent_layers, needs_eager

FLASH = "flash_attention_2"
_NAMES = {FLASH: "FlashAttention", PACKED_SDPA: "SDPA", "sdpa": "SDPA", "eager": "eager attention"}


@dataclass(frozen=True)
class Attention:
    implementation: str
    packed: bool
    reasons: tuple[str, ...] = ()
    """Why it is not packed FlashAttention, where the user did not ask for that."""

    @property
    def is_flash(self) -> bool:
        return "flash" in self.implementation

    def __str__(self) -> str:
        layout = "packed" if self.packed else "unpacked"
        name = _NAMES.get(self.implementation, self.implementation)
        return f"{layout} sequences on {name}" + (f" ({'; '.join(self.reasons)})" if self.reasons else "")


def choose_attention(named: str | None, pack: bool, shape: Any, no_flash: str | None) -> Attention:
    """`shape` is the model's transformers config, and `no_flash` says why FlashAttention cannot be used, if so."""
    if (named is None and no_flash is None) or named not in (None, "sdpa", "eager", PACKED_SDPA):
        if pack and has_recurrent_layers(shape):
            return Attention(named or FLASH, False, ("a recurrent layer would run on into the next sequence",))
        return Attention(named or FLASH, pack)
    reasons: tuple[str, ...] = (str(no_flash),) if named is None else ()
    if pack and named != "eager" and shape.model_type in PACKABLE and not needs_eager(shape):
        return Attention(PACKED_SDPA, True, reasons)
    plain = "eager" if named == "eager" or needs_eager(shape) else "sdpa"
    if named == "sdpa" and plain == "eager":
        reasons += (f"SDPA does not compute {shape.model_type}'s attention",)
    if pack:
        reasons += (f"packing {shape.model_type} with {_NAMES[plain]} is not known to be sound",)
    return Attention(plain, False, reasons)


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
    no_flash = why_no_flash(config.trainer.device, engine)
    if named == FLASH and no_flash and here:
        raise ArenaError(f"{key}.override_config.attn_implementation={FLASH}, but {no_flash}. Unset it to use SDPA.")
    attention = choose_attention(named, model.use_remove_padding, shape, no_flash)
    if not attention.is_flash:
        if max(owner.ulysses_sequence_parallel_size, engine.ulysses_sequence_parallel_size) > 1:
            raise ArenaError(f"ulysses_sequence_parallel_size above 1 needs FlashAttention, and {key} has {attention}.")
        if is_critic and model.use_liger:
            raise ArenaError(f"{key}.use_liger=true needs FlashAttention, and the critic has {attention}.")
    OmegaConf.update(model, "override_config.attn_implementation", attention.implementation, force_add=True)
    model.use_remove_padding = attention.packed
    return attention


def precision_of(engine: DictConfig) -> str:
    """Of the passes. The weights are kept in fp32."""
    return OmegaConf.select(engine, "mixed_precision.param_dtype", default="bf16")


def why_no_flash(device: str, engine: DictConfig) -> str | None:
    if device == "cpu":
        return "FlashAttention needs a GPU"
    if precision_of(engine) in ("fp32", "float32"):
        return "FlashAttention has no fp32"
    try:
        importlib.import_module("flash_attn")
    except ModuleNotFoundError:
        return "flash-attn is not installed"
    except ImportError:
        return "flash-attn does not import, as when it was built for another torch"
    if torch.cuda.is_available() and torch.cuda.get_device_capability()[0] < 8:
        return "FlashAttention needs an Ampere GPU or a later one"
    return None
