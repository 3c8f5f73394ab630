"""Packed sequences on SDPA give the logits and the gradient that each sequence gives alone."""

import torch
from transformers import AutoModelForCausalLM

from tests.packing import differences

TOLERANCE = 0.05
LENGTHS = (70, 1, 33, 128)


def check(base, device):
    def load(attention):
        window = {"sliding_window": 16, "layer_types": ["full_attention", "sliding_attention"]}
        return AutoModelForCausalLM.from_pretrained(base, attn_implementation=attention, **window).to(device)

    torch.manual_seed(0)
    logits, gradient = differences(load, [torch.randint(256, (n,), device=device) for n in LENGTHS], torch.bfloat16)
    assert max(logits, gradient) < TOLERANCE, (logits, gradient)
    return f"relative to each sequence alone, logits differ by {logits:.3f} and the gradient by {gradient:.3f}"
