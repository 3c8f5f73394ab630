"""Choosing the next token from logits."""

import math
from collections.abc import Sequence

import torch

from verl_arena.types.sampling import Sampling

# Sorting a whole vocabulary costs more than a small model's forward pass, and the nucleus is nearly always this small.
_LIKELY_NUCLEUS = 256
# A running sum in double precision over the whole vocabulary is slow too.
_BLOCK = 128
# Less would round to 0, and leave no token at all.
_LEAST_TOP_P = 1e-30
_BELOW_ONE = math.nextafter(1, 0)


def choose_by_row(
    logits: torch.Tensor, rows: list[int], sampling: Sampling, uniforms: Sequence[float]
) -> tuple[list[int], list[float]]:
    """As `choose`, from these rows of the logits, which may repeat, and among the allowed tokens."""
    if sampling.allowed:
        places, logprobs = choose(logits[:, list(sampling.allowed)][rows], sampling, uniforms)
        return [sampling.allowed[place] for place in places], logprobs
    return choose(logits if rows == list(range(len(logits))) else logits[rows], sampling, uniforms)


def choose(logits: torch.Tensor, sampling: Sampling, uniforms: Sequence[float]) -> tuple[list[int], list[float]]:
    """A token and its log-probability for each row, drawn by inverting the distribution at that row's uniform.

    A row's draw depends on nothing else in the batch.
    """
    logits = logits.float()
    if sampling.temperature == 0:
        best, tokens = logits.log_softmax(-1).max(-1)
        return tokens.tolist(), best.tolist()
    logits, candidates = logits / sampling.temperature, None
    if 0 < sampling.top_k < logits.shape[-1]:
        logits, candidates = logits.topk(sampling.top_k)
    probs = logits.softmax(-1)
    if sampling.top_p < 1:
        probs, order = _nucleus(probs, max(sampling.top_p, _LEAST_TOP_P))
        candidates = order if candidates is None else candidates.gather(-1, order)
    picks, total = _draw(probs, torch.tensor(uniforms, dtype=torch.float64, device=probs.device)[:, None])
    tokens = picks if candidates is None else candidates.gather(-1, picks)
    return tokens[:, 0].tolist(), (probs.gather(-1, picks) / total).log()[:, 0].tolist()


def _draw(weights: torch.Tensor, uniforms: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The column in which each row's uniform falls, and the row's sum. It finds the block first, then the column."""
    if missing := -weights.shape[1] % _BLOCK:
        weights = torch.nn.functional.pad(weights, (0, missing))
    blocks = weights.unflatten(1, (-1, _BLOCK))
    edges = torch.nn.functional.pad(blocks.sum(-1).cumsum(-1, dtype=torch.float64), (1, 0))
    total = edges[:, -1:]
    if not total.isfinite().all():
        raise FloatingPointError("the model's logits are not finite")
    draws = uniforms * total
    block = torch.searchsorted(edges, draws, right=True) - 1

    start, end = edges.gather(-1, block), edges.gather(-1, block + 1)
    share = ((draws - start) / (end - start)).clamp(max=_BELOW_ONE)
    inside = blocks.take_along_dim(block[..., None], dim=1)[:, 0].cumsum(-1, dtype=torch.float64)
    column = torch.searchsorted(inside, share * inside[:, -1:], right=True)
    return block * _BLOCK + column, total


def _nucleus(probs: torch.Tensor, top_p: float) -> tuple[torch.Tensor, torch.Tensor]:
    """The likeliest tokens, in order, with zeros after the first that brings the sum to `top_p`."""
    size = _LIKELY_NUCLEUS
    while True:
        top, order = probs.topk(min(size, probs.shape[-1]))
        if size >= probs.shape[-1] or top.sum(-1).min() >= top_p:
            return top * (top.cumsum(-1) - top < top_p), order
        size *= 16
