"""The log-probs of chosen tokens, without ever holding a pass's logits.

For the length of one call, the model's output layer scores the chosen positions a chunk at a time, and the backward
pass computes each chunk's logits again. This happens inside the layer's own call, where FSDP has gathered its weights.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from verl_arena.models.attention import PACKED
from verl_arena.models.prefix_tree import PrefixTree

NO_TOKEN = -1
CHUNK_LOGITS = {"cpu": 2**24, "cuda": 2**27}
"""The logits that are held at once. A CPU wants them in its cache, and a GPU wants large matrix products."""

_TINY, _HUGE = 2.0**-14, 2.0**40


class Targets(NamedTuple):
    """The tokens to score. Each tensor has an entry for each, except that `legal` has a row for each of the last."""

    positions: torch.Tensor
    """Whose hidden state predicts the token, counted through all rows of the model's input."""
    tokens: torch.Tensor
    temperatures: torch.Tensor
    legal: torch.Tensor
    """The tokens among which it was drawn, padded with `NO_TOKEN`."""


class Scores(NamedTuple):
    log_probs: torch.Tensor
    entropy: torch.Tensor
    kl_to_uniform: torch.Tensor
    """From the uniform distribution over the legal tokens to the model's. It is 0 where any token was allowed."""


@dataclass(frozen=True)
class Squash:
    """What a model does to its output layer's logits: Granite and Cohere scale them, and Gemma caps them."""

    scale: float = 1.0
    cap: float | None = None

    def __call__(self, logits: torch.Tensor) -> torch.Tensor:
        scaled = logits if self.scale == 1 else logits * self.scale
        return scaled if self.cap is None else torch.tanh(scaled / self.cap) * self.cap

    @classmethod
    @torch.no_grad()
    def of(cls, model: Any, device: torch.device | str) -> "Squash | None":
        """Find it by putting known logits in the layer's place. Return None if the model does anything else."""
        probes = []

        def probe(layer: Any, inputs: Any, logits: torch.Tensor) -> torch.Tensor:
            probes.append(torch.linspace(-64, 64, logits.shape[-1], device=device))
            probes[0][:2] = torch.tensor([_TINY, _HUGE])
            return probes[0].expand(logits.shape).clone()

        inputs = PrefixTree.of([np.arange(2)]).model_inputs(device)
        if model.config._attn_implementation not in PACKED:
            del inputs["branches"]
        with model.get_output_embeddings().register_forward_hook(probe):
            found = model(**inputs, use_cache=False).logits[0, -1].float()
        if not probes or probes[0].shape != found.shape:
            return None
        scale, highest = found[0].item() / _TINY, found[1].item()
        squash = cls(scale, highest if highest < scale * _HUGE / 2 else None)
        return squash if torch.allclose(squash(probes[0]), found, rtol=1e-5, atol=1e-5) else None


def score(
    model: Any, inputs: Mapping[str, Any], targets: Targets, squash: Squash | None, with_entropy: bool = False
) -> Scores:
    """Run the model, and score the targets in fp32. Without a `squash`, the model makes all its logits as usual."""
    if squash is None:
        logits = model(**inputs, use_cache=False).logits
        return Scores(*_in_chunks(lambda chunk: chunk, logits, logits.shape[-1], targets, with_entropy).unbind(-1))

    layer = model.get_output_embeddings()
    project = layer.forward

    def score_hidden(hidden: torch.Tensor) -> torch.Tensor:
        return _in_chunks(lambda chunk: squash(project(chunk)), hidden, len(layer.weight), targets, with_entropy)

    with _as_output_layer(model, score_hidden):
        return Scores(*model(**inputs, use_cache=False).unbind(-1))


@contextmanager
def _as_output_layer(model: Any, forward: Callable[[torch.Tensor], torch.Tensor]) -> Iterator[None]:
    """Make the model return what `forward` makes of its hidden states.

    FSDP gathers weights for the backward pass when a module's output gets its gradient. So the result has to leave
    through both the layer and the model, and the code between them gets a copy to work on.
    """
    layer = model.get_output_embeddings()
    results = []

    def set_aside(layer: Any, inputs: Any, result: torch.Tensor) -> torch.Tensor:
        results.append(result)
        return result.detach().clone()

    layer.forward = forward
    try:
        with (
            layer.register_forward_hook(set_aside),
            model.register_forward_hook(lambda *unused: results.pop().clone(), prepend=True),
        ):
            yield
    finally:
        del layer.forward


def _in_chunks(
    project: Callable[[torch.Tensor], torch.Tensor],
    states: torch.Tensor,
    vocabulary: int,
    targets: Targets,
    with_entropy: bool,
) -> torch.Tensor:
    """Return the fields of `Scores` as columns. With no targets there is still a chunk, so every rank has a graph."""
    size = max(1, CHUNK_LOGITS[states.device.type] // vocabulary)
    free = len(targets.tokens) - len(targets.legal)
    sizes = [*_sizes(free, size), *_sizes(len(targets.legal), size)] or [0]
    columns = states.flatten(0, -2).index_select(0, targets.positions), targets.tokens, targets.temperatures

    def score_chunk(chunk: torch.Tensor, tokens: torch.Tensor, temperatures: torch.Tensor, legal: Any) -> torch.Tensor:
        return _score_logits(project(chunk), tokens, temperatures, legal, with_entropy)

    scores = []
    start = 0
    for chunk, tokens, temperatures in zip(*(column.split(sizes) for column in columns), strict=True):
        legal = targets.legal[start - free :][: len(chunk)] if start >= free and len(chunk) else None
        arguments = chunk, tokens, temperatures, legal
        scores.append(checkpoint(score_chunk, *arguments, use_reentrant=False, preserve_rng_state=False))
        start += len(chunk)
    return torch.cat(scores)


def _score_logits(
    logits: torch.Tensor, tokens: torch.Tensor, temperatures: torch.Tensor, legal: torch.Tensor | None, entropy: bool
) -> torch.Tensor:
    """The fp32 temperatures make the division fp32, as it is in vLLM."""
    zeros = torch.zeros_like(temperatures)
    if legal is None:
        log_probs = (logits / temperatures[:, None]).log_softmax(-1)
        chosen = log_probs.gather(-1, tokens[:, None])[:, 0]
        divergence = zeros
    else:
        is_padding = legal == NO_TOKEN
        scaled = logits.gather(-1, legal.clamp(min=0)) / temperatures[:, None]
        log_probs = scaled.masked_fill(is_padding, -torch.inf).log_softmax(-1).masked_fill(is_padding, 0.0)
        chosen = (log_probs * (legal == tokens[:, None])).sum(-1)
        counts = (~is_padding).sum(-1)
        divergence = -log_probs.sum(-1) / counts - counts.log()
    entropies = -(log_probs.exp() * log_probs).sum(-1) if entropy else zeros
    return torch.stack([chosen, entropies, divergence], dim=-1)


def _sizes(total: int, size: int) -> list[int]:
    return [min(size, total - start) for start in range(0, total, size)]
