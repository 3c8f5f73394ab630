"""Which of a model's layers get an adapter. No weights are loaded."""

import json
import re
from collections.abc import Mapping
from typing import Any

import torch
from peft import LoraConfig, get_peft_model

from verl_arena.errors import ArenaError, explained
from verl_arena.models.families import auto_class, has_recurrent_layers, is_multimodal, why_no_tree

ALL_LINEAR = "all-linear"
_FEED_FORWARD = {"gate_proj", "up_proj", "down_proj", "gate_up_proj", "w1", "w2", "w3"}
"""In a mixture of experts, peft reads these names as the experts' stacked weights, which are no linear layers."""


def is_usual(shape: Any) -> bool:
    """Whether all of its linear layers can be adapted, so that it need not be built to find out."""
    return not why_no_tree(shape) and not any("expert" in key for key in shape.to_dict())


def default_targets(shape: Any, trust_remote_code: bool) -> str | list[str]:
    """For `target_modules`: all linear layers, but for those of experts and of state-space mixers."""
    if is_usual(shape):
        return ALL_LINEAR
    model = skeleton(shape, trust_remote_code)
    modules = dict(model.named_modules())
    linear = {name for name, module in modules.items() if isinstance(module, torch.nn.Linear)}
    linear = {name for name in linear if modules[name] is not model.get_output_embeddings()}
    text = next(name for name, module in modules.items() if module is model.get_decoder())
    kept = {name for name in linear if name.startswith(text + ".")} if is_multimodal(shape) else linear

    experts = tuple(name + "." for name, module in modules.items() if _holds_experts(module))
    # A decoder layer may hold its experts itself, beside its attention.
    barred = {_leaf(name) for name in modules if name.startswith(experts) and "attn" not in name}
    barred |= _FEED_FORWARD if experts else set()
    if has_recurrent_layers(shape):
        # Mamba's kernels read these layers' weights, and would pass an adapter by.
        mixers = tuple(name + "." for name, module in modules.items() if "Mamba" in type(module).__name__)
        barred |= {_leaf(name) for name in kept if name.startswith(mixers) and _leaf(name) in ("out_proj", "dt_proj")}
    if not barred:
        return ALL_LINEAR
    leaves = sorted({_leaf(name) for name in kept} - barred)
    return rf"{re.escape(text)}\..*\b({'|'.join(leaves)})" if is_multimodal(shape) else leaves


def adapter_of(
    shape: Any, lora: Mapping[str, Any], trust_remote_code: bool
) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """The config and the weights, without values, of the adapter that these arguments of `LoraConfig` give."""
    with (
        explained(f"Cannot build {shape.name_or_path} with its adapters", (ValueError, TypeError)),
        torch.device("meta"),
    ):
        model = get_peft_model(skeleton(shape, trust_remote_code), LoraConfig(**lora))
    config = model.peft_config["default"]
    if config.target_parameters:
        raise ArenaError(
            f"actor_rollout_ref.model.target_modules reaches the experts of {shape.name_or_path} "
            f"({', '.join(sorted(config.target_parameters))}), and adapters go on linear layers only. Leave it at "
            f"{ALL_LINEAR}, or use full fine-tuning, with a lora_rank of 0."
        )
    if hasattr(model.get_output_embeddings(), "lora_A") and not getattr(shape, "tie_word_embeddings", False):
        raise ArenaError(
            f"actor_rollout_ref.model.target_modules reaches the output layer of {shape.name_or_path}, "
            f"which verl cannot shard with an adapter. Leave it at {ALL_LINEAR}."
        )
    weights = {name.replace(".default.", "."): own for name, own in model.named_parameters() if own.requires_grad}
    return json.loads(json.dumps(config.to_dict(), default=sorted)), weights


def skeleton(shape: Any, trust_remote_code: bool) -> Any:
    with explained(f"Cannot build {shape.name_or_path} as a language model", ValueError), torch.device("meta"):
        return auto_class(shape).from_config(shape, trust_remote_code=trust_remote_code)


def _holds_experts(module: torch.nn.Module) -> bool:
    return any(name == "experts" or "Experts" in type(child).__name__ for name, child in module.named_children())


def _leaf(name: str) -> str:
    return name.rpartition(".")[2]
