"""An untrained Qwen3-shaped chat model over bytes, for the tests and the testbed."""

from pathlib import Path
from typing import Any

import torch
from transformers import Qwen3Config, Qwen3ForCausalLM

from verl_arena.tools.byte_tokens import byte_tokenizer


def tiny_model(tokenizer: Any, width: int = 64, layers: int = 2, positions: int = 1024, **overrides: Any) -> Any:
    torch.manual_seed(0)
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        max_position_embeddings=positions,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        **overrides,
    )
    return Qwen3ForCausalLM(config)


def save_tiny_model(folder: Path, **overrides: Any) -> Path:
    tokenizer = byte_tokenizer()
    tokenizer.save_pretrained(folder)
    tiny_model(tokenizer, **overrides).save_pretrained(folder)
    return folder
