"""A tree of sequences gives the log-probs and the gradient that each sequence gives alone, on each kernel."""

from unittest.mock import patch

import torch
from transformers import AutoModelForCausalLM

from tests.packing import branching_sequences, differences
from verl_arena.models import attention

TOLERANCE = 0.05


def check(base, device):
    def load(implementation):
        window = {"sliding_window": 16, "layer_types": ["full_attention", "sliding_attention"]}
        return AutoModelForCausalLM.from_pretrained(base, attn_implementation=implementation, **window).to(device)

    kernels = {"SDPA": (attention.PACKED_SDPA, None)}
    if device == "cuda" and torch.cuda.get_device_capability()[0] >= 8:
        kernels["torch's FlashAttention"] = attention.PACKED_VARLEN, None
        if flash_attn := attention.flash_attn_kernel():
            kernels["flash-attn"] = attention.PACKED_VARLEN, flash_attn
    found = {}
    for name, (implementation, kernel) in kernels.items():
        with patch.object(attention, "flash_attn_kernel", return_value=kernel):
            found[name] = differences(load, implementation, branching_sequences(256, scale=13), torch.bfloat16)
    assert max(map(max, found.values())) < TOLERANCE, found
    phrases = (f"{logprobs:.3f} and {gradient:.3f} on {name}" for name, (logprobs, gradient) in found.items())
    return f"relative to each sequence alone, the log-probs and the gradient differ by {'; '.join(phrases)}"
