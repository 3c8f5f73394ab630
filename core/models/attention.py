"""Attention over a packed row whose sequences may share prefixes, as two of transformers' attention implementations.

Each branch's queries meet the gathered keys of its path, under a causal mask that is aligned at the lower right. So
there is no mask over the whole row, and FlashAttention's variable-length kernel serves a layer in one call. SDPA
takes the branches one after another.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn.functional import embedding, pad, scaled_dot_product_attention
from transformers import AttentionInterface

from verl_arena.models.prefix_tree import Branches

PACKED_SDPA = "packed_sdpa"
PACKED_VARLEN = "packed_varlen"
"""transformers would take a name with "flash" in it for one of its own."""
PACKED = (PACKED_SDPA, PACKED_VARLEN)
_WIDEST_FLASH_HEAD = 256


def avoid_cudnn_attention() -> None:
    """SDPA prefers cuDNN on an H100, which builds a plan for each new length. Our lengths seldom come twice."""
    torch.backends.cuda.enable_cudnn_sdp(False)


def visible(ages: torch.Tensor, window: int | None) -> torch.Tensor:
    """Whether a query sees a key that came so many tokens before it."""
    return ages >= 0 if window is None else (ages >= 0) & (ages < window)


def window_of(layer: Any, options: Mapping[str, Any]) -> int | None:
    """Return an attention layer's sliding window. Most families pass it, and a few put it only in their masks."""
    if "sliding_window" in options:
        return options["sliding_window"]
    config = layer.config
    # A model's files may name a window that its family does not have.
    if not hasattr(type(config), "sliding_window"):
        return None
    kinds = getattr(config, "layer_types", None)
    slides = not kinds or kinds[layer.layer_idx] == "sliding_attention"
    return (config.sliding_window or None) if slides else None


def causal_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    scale: float | None,
    window: int | None,
    dropout: float = 0.0,
) -> torch.Tensor:
    """Attend within one sequence, whose last tokens are the queries. Shapes are (row, head, position, dimension)."""
    length = key.shape[2]
    skipped = length - query.shape[2]
    if 2 * skipped <= length and (window is None or length <= window):
        # A causal kernel computes half of its square, and a masked one all of its rectangle.
        square = pad(query, (0, 0, skipped, 0)) if skipped else query
        output = scaled_dot_product_attention(square, key, value, None, dropout, True, scale=scale, enable_gqa=True)
        return output[:, :, skipped:]
    steps = torch.arange(length, device=query.device)
    if query.is_cuda:
        # With both a mask and shared key heads, CUDA has only the kernel that holds every score in memory.
        key, value = (tensor.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for tensor in (key, value))
    mask = visible(steps[skipped:, None] - steps, window)
    return scaled_dot_product_attention(query, key, value, mask, dropout, scale=scale, enable_gqa=True)


@functools.cache
def flash_attn_kernel() -> Callable[..., torch.Tensor] | None:
    """Return flash-attn's variable-length kernel, unless the package is missing or was built for another torch."""
    try:
        from flash_attn import flash_attn_varlen_func
    except ImportError:
        return None
    return flash_attn_varlen_func


def _by_branch(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    branches: Branches,
    scale: float | None,
    window: int | None,
    dropout: float,
) -> torch.Tensor:
    """Here and in `_in_one_call`, shapes are (token, head, dimension)."""
    queries = query.transpose(0, 1)[None].split(branches.query_lengths, dim=2)
    keys, values = (tensor.transpose(0, 1)[None].split(branches.key_lengths, dim=2) for tensor in (key, value))
    outputs = [causal_attention(*parts, scale, window, dropout) for parts in zip(queries, keys, values, strict=True)]
    return torch.cat([output.transpose(1, 2) for output in outputs], dim=1).squeeze(0)


def _in_one_call(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    branches: Branches,
    scale: float | None,
    window: int | None,
    dropout: float,
) -> torch.Tensor:
    flash_attn = flash_attn_kernel()
    heads, width = query.shape[1:]
    value_width = value.shape[2]
    if width > _WIDEST_FLASH_HEAD or width % 8 or value_width > width or (dropout and not flash_attn):
        return _by_branch(query, key, value, branches, scale, window, dropout)

    if value_width < width:
        value = pad(value, (0, width - value_width))
    layout = branches.query_offsets, branches.key_offsets, max(branches.query_lengths), max(branches.key_lengths)
    reach = (-1 if window is None else window - 1, 0)
    if flash_attn:
        output = flash_attn(query, key, value, *layout, dropout, softmax_scale=scale, causal=True, window_size=reach)
    else:
        from torch.nn.attention import varlen

        # torch 2.11 promises nothing for shared key heads.
        key, value = (tensor.repeat_interleave(heads // tensor.shape[1], dim=1) for tensor in (key, value))
        output = varlen.varlen_attn(query, key, value, *layout, scale=scale, window_size=reach)
    return output[..., :value_width]


def _packed(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any, kernel: Callable[..., Any], **options: Any
) -> tuple[torch.Tensor, None]:
    """Without `branches` among the options, the positions tell the sequences apart, and the host waits for them."""
    branches = options.get("branches") or Branches.of_packed(options["position_ids"])
    # Some families' norms and rotations leave the queries and the keys in fp32.
    query, key, value = (tensor.squeeze(0).transpose(0, 1).to(value.dtype) for tensor in (query, key, value))
    if branches.keys is not None:
        # Unlike indexing, an embedding on CUDA adds up a shared key's gradients in fp32, and in a fixed order.
        key, value = (embedding(branches.keys, own.flatten(1)).unflatten(1, own.shape[1:]) for own in (key, value))
    scale, window, dropout = options.get("scaling"), window_of(module, options), options.get("dropout", 0.0)
    return kernel(query, key, value, branches, scale, window, dropout).unsqueeze(0), None


AttentionInterface.register(PACKED_SDPA, functools.partial(_packed, kernel=_by_branch))
AttentionInterface.register(PACKED_VARLEN, functools.partial(_packed, kernel=_in_one_call))
