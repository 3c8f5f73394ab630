"""Packed sequences on torch's own attention (SDPA), for machines without flash-attn.

transformers would give SDPA one mask over the whole packed row, which costs the square of its length. Here each
sequence is attended to alone.
"""

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

PACKED_SDPA = "packed_sdpa"
PACKABLE = frozenset(
    {
        "cohere",
        "gemma",
        "gemma3_text",
        "granite",
        "llama",
        "mistral",
        "mixtral",
        "olmo",
        "olmo2",
        "olmo3",
        "olmoe",
        "phi",
        "phi3",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "smollm3",
        "starcoder2",
    }
)
"""The model types in which only attention mixes tokens, by the rules below. A test holds each to its unpacked self."""


def visible(ages: torch.Tensor, window: int | None) -> torch.Tensor:
    """Whether a query sees a key that came so many tokens before it."""
    return ages >= 0 if window is None else (ages >= 0) & (ages < window)


def causal_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    scale: float | None,
    window: int | None,
    dropout: float = 0.0,
) -> torch.Tensor:
    """Within one sequence. Each tensor is shaped (row, head, position, dimension). The queries are its last."""
    length = key.shape[2]
    if query.shape[2] == length and (window is None or length <= window):
        return scaled_dot_product_attention(query, key, value, None, dropout, True, scale=scale, enable_gqa=True)
    steps = torch.arange(length, device=query.device)
    # With both a mask and shared key heads, CUDA has only the kernel that holds every score in memory.
    key, value = (tensor.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for tensor in (key, value))
    mask = visible(steps[-query.shape[2] :, None] - steps, window)
    return scaled_dot_product_attention(query, key, value, mask, dropout, scale=scale)


def _packed(module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **kwargs: Any) -> tuple[Any, None]:
    """A sequence starts wherever the position is 0."""
    (positions,) = kwargs["position_ids"]
    starts = (positions == 0).nonzero()[:, 0].tolist()
    lengths = [end - start for start, end in zip(starts, [*starts[1:], len(positions)], strict=True)]
    sequences = zip(*(tensor.split(lengths, dim=2) for tensor in (query, key, value)), strict=True)
    options = kwargs.get("scaling"), kwargs.get("sliding_window"), kwargs.get("dropout", 0.0)
    outputs = [causal_attention(q, k, v, *options) for q, k, v in sequences]
    return torch.cat(outputs, dim=2).transpose(1, 2).contiguous(), None


AttentionInterface.register(PACKED_SDPA, _packed)
