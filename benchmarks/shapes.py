"""Models of a given shape with random weights, which need no download."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, Qwen3Config

from verl_arena.tools.byte_tokens import byte_tokenizer

QWEN3_06B = {
    "vocab_size": 151_936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}
QWEN3_8B = QWEN3_06B | {
    "hidden_size": 4096,
    "intermediate_size": 12_288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "tie_word_embeddings": False,
}
SMALL = QWEN3_06B | {
    "vocab_size": 5376,
    "hidden_size": 512,
    "intermediate_size": 1536,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
}
"""Half of Qwen3-0.6B's width, in two layers. The output layer has the same share of the weights, 26%."""


def qwen3(sizes: dict[str, Any], **more: Any) -> Qwen3Config:
    return Qwen3Config(
        **sizes, head_dim=128, max_position_embeddings=40_960, architectures=["Qwen3ForCausalLM"], **more
    )


def save_random_model(folder: Path, sizes: dict[str, Any]) -> Path:
    """Save it in bf16, as models are published, with a tokenizer that has a text for every token."""
    tokenizer = byte_tokenizer(sizes["vocab_size"])
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    shape = qwen3(sizes, eos_token_id=tokenizer.eos_token_id, pad_token_id=tokenizer.pad_token_id)
    AutoModelForCausalLM.from_config(shape, dtype=torch.bfloat16).save_pretrained(folder)
    return folder
