"""An estimate of the memory that a run takes on each GPU, from the model's shape. No weights are loaded."""

from dataclasses import dataclass
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM

from verl_arena.errors import explained

FP32 = 4
_ADAM = 3 * FP32
"""A trained weight and its two moments."""


def is_plain_language_model(shape: Any) -> bool:
    """Whether transformers builds it from this config, with attention and no other modality."""
    known = type(shape) in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in getattr(shape, "auto_map", ())
    return known and shape.get_text_config() is shape and hasattr(shape, "num_attention_heads")


@dataclass(frozen=True)
class ModelSize:
    weights: int
    adapter_weights: int
    layers: int
    width: int
    mlp_width: int
    vocabulary: int
    cached_a_token: int
    """Numbers in the keys and values of all layers."""

    @classmethod
    def of(cls, shape: Any, lora: dict[str, Any] | None = None, trust_remote_code: bool = False) -> "ModelSize":
        """`shape` is a transformers config, and `lora` holds the arguments of peft's `LoraConfig`."""
        with explained(f"Cannot build {shape.name_or_path} with its adapters", ValueError), torch.device("meta"):
            model = AutoModelForCausalLM.from_config(shape, trust_remote_code=trust_remote_code)
            weights = model.num_parameters()
            adapter = get_peft_model(model, LoraConfig(**lora)).get_nb_trainable_parameters()[0] if lora else 0
        text = shape.get_text_config()
        heads, width, layers = text.num_attention_heads, text.hidden_size, text.num_hidden_layers
        head = getattr(text, "head_dim", None) or width // heads
        cached = 2 * layers * (getattr(text, "num_key_value_heads", None) or heads) * head
        mlp_width = getattr(text, "intermediate_size", None) or 4 * width
        return cls(weights, adapter, layers, width, mlp_width, text.vocab_size, cached)

    def base_bytes(self, shards: int) -> float:
        return FP32 * self.weights / shards

    def policies_bytes(self, policies: int, shards: int) -> float:
        """Each has its optimizer state, and the live one a gradient."""
        return (policies * _ADAM + FP32) * self.adapter_weights / shards

    def trained_bytes(self, shards: int) -> float:
        return (_ADAM + FP32) * self.weights / shards

    def pass_bytes(self, tokens: int, number: int, checkpointing: bool, logits: bool = True) -> float:
        """At the peak of a forward and backward pass whose numbers take so many bytes each."""
        a_layer = (12 * self.width + 4 * self.mlp_width) * number
        hidden = self.layers * self.width * number + a_layer if checkpointing else self.layers * a_layer
        # The logits before and after temperature, and their log-softmax with its gradient in fp32.
        return tokens * (hidden + logits * self.vocabulary * (2 * number + 2 * FP32))
