"""Choosing the next token from logits."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from verl_arena.sampling import Sampling

# Sorting a whole vocabulary costs more than a small model's forward pass, and the nucleus is nearly always this small.
_LIKELY_NUCLEUS = 256


def choose(logits: torch.Tensor, sampling: Sampling, uniforms: Sequence[float]) -> tuple[list[int], list[float]]:
    """A token and its log-probability for each row, drawn by inverting the distribution at that row's uniform.

    A row's draw depends on nothing else in the batch.
    """
    logits = logits.float()
    if sampling.allowed:
        places, logprobs = choose(logits[:, list(sampling.allowed)], replace(sampling, allowed=()), uniforms)
        return [sampling.allowed[place] for place in places], logprobs
    if sampling.temperature == 0:
        best, tokens = logits.log_softmax(-1).max(-1)
        return tokens.tolist(), best.tolist()
    logits, candidates = logits / sampling.temperature, None
    if 0 < sampling.top_k < logits.shape[-1]:
        logits, candidates = logits.topk(sampling.top_k)
    probs = logits.softmax(-1)
    if sampling.top_p < 1:
        probs, order = _nucleus(probs, sampling.top_p)
        candidates = order if candidates is None else candidates.gather(-1, order)
    cumulative = probs.cumsum(-1, dtype=torch.float64)
    total = cumulative[:, -1:]
    draws = torch.tensor(uniforms, dtype=torch.float64, device=probs.device)[:, None] * total
    picks = torch.searchsorted(cumulative, draws, right=True)
    if not total.isfinite().all():
        raise FloatingPointError("the model's logits are not finite")
    tokens = picks if candidates is None else candidates.gather(-1, picks)
    return tokens[:, 0].tolist(), (probs.gather(-1, picks) / total).log()[:, 0].tolist()


def _nucleus(probs: torch.Tensor, top_p: float) -> tuple[torch.Tensor, torch.Tensor]:
    """The likeliest tokens, in order, with zeros after the first that brings the sum to `top_p`."""
    size = _LIKELY_NUCLEUS
    while True:
        top, order = probs.topk(min(size, probs.shape[-1]))
        if size >= probs.shape[-1] or top.sum(-1).min() >= top_p:
            return top * (top.cumsum(-1) - top < top_p), order
        size *= 16
