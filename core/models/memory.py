"""A model's size in the terms that decide its memory, from its config alone. No weights are loaded."""

from dataclasses import dataclass
from typing import Any

import torch
from peft import LoraConfig, get_peft_model

from verl_arena.errors import explained
from verl_arena.models.head import CHUNK_LOGITS
from verl_arena.models.lora import skeleton
from verl_arena.models.prefix_tree import KEYS_A_TOKEN

FP32 = 4


@dataclass(frozen=True)
class ModelSize:
    weights: int
    adapter_weights: int
    layers: int
    width: int
    mlp_width: int
    """Of the experts that one token goes through, in a mixture of experts."""
    vocabulary: int
    heads: int
    key_heads: int
    """Latent attention has one."""
    head_width: int
    cached_a_head: int
    """The numbers that a layer's cache holds for one token and one key head."""
    windows: tuple[int | None, ...]
    """The sliding window of each attention layer, or None where it has none."""

    @classmethod
    def of(cls, shape: Any, lora: dict[str, Any] | None = None, trust_remote_code: bool = False) -> "ModelSize":
        """`shape` is a transformers config, and `lora` holds the arguments of peft's `LoraConfig`."""
        model = skeleton(shape, trust_remote_code)
        weights = model.num_parameters()
        with explained(f"Cannot build {shape.name_or_path} with its adapters", ValueError), torch.device("meta"):
            adapter = get_peft_model(model, LoraConfig(**lora)).get_nb_trainable_parameters()[0] if lora else 0

        text = shape.get_text_config()
        heads, width = text.num_attention_heads, text.hidden_size
        head_width = _setting(text, "head_dim") or width // heads
        key_heads, cached = _setting(text, "num_key_value_heads") or heads, 2 * head_width
        if latent := _setting(text, "kv_lora_rank"):
            key_heads, cached = 1, latent + text.qk_rope_head_dim
        mlp_width = _setting(text, "intermediate_size") or 4 * width
        if experts := _setting(text, "num_experts_per_tok"):
            mlp_width = experts * (_setting(text, "moe_intermediate_size") or mlp_width)
        sizes = text.num_hidden_layers, width, mlp_width, text.vocab_size, heads, key_heads, head_width, cached
        return cls(weights, adapter, *sizes, _windows(text))

    def cached_numbers(self, tokens: int, ways: int = 1) -> float:
        """Count the keys and values of one sequence on each of so many GPUs. A key head is never split."""
        positions = sum(min(tokens, window or tokens) for window in self.windows)
        return positions * self.cached_a_head * max(1, self.key_heads / ways)

    def splits(self, ways: int) -> bool:
        """Tell whether vLLM can spread the attention heads over so many GPUs."""
        return self.heads % ways == 0 and (self.key_heads % ways == 0 or ways % self.key_heads == 0)

    @property
    def gathered_weights(self) -> float:
        """The most that FSDP holds unsharded: the output layer, the layer at work, and the next."""
        embedding = self.vocabulary * self.width
        return embedding + 2 * (self.weights - embedding) / self.layers

    def pass_bytes(self, tokens: int, number: int, checkpointing: bool, device: str, whole_logits: bool) -> float:
        """Estimate the activations at the peak of a forward and backward pass, whose numbers take so many bytes."""
        attended = self.heads * self.head_width
        keys = 2 * KEYS_A_TOKEN * attended
        a_layer = tokens * (10 * self.width + 8 * attended + 5 * self.mlp_width + keys) * number
        inputs = tokens * self.layers * self.width * number
        logits = tokens * self.vocabulary
        if not whole_logits:
            logits = min(logits, CHUNK_LOGITS[device])
        # The log-softmax and two gradients.
        scoring = logits * 3 * FP32
        return inputs + max(a_layer, scoring) if checkpointing else self.layers * a_layer + scoring


def _setting(text: Any, name: str) -> int | None:
    """A few families have a value for each layer."""
    value = getattr(text, name, None)
    return max(value) if isinstance(value, list) else value


def _windows(text: Any) -> tuple[int | None, ...]:
    window = _setting(text, "sliding_window") if hasattr(type(text), "sliding_window") else None
    kinds = getattr(text, "layer_types", None) or ["sliding_attention"] * text.num_hidden_layers
    attending = (kind for kind in kinds if kind not in ("linear_attention", "mamba", "conv"))
    return tuple(window if kind == "sliding_attention" else None for kind in attending)
