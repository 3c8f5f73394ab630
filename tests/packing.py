"""Comparing a tree of sequences with each alone. The bare GPU checks use this too."""

import numpy as np
import torch

from verl_arena.models.head import Squash, Targets, score
from verl_arena.models.prefix_tree import PrefixTree

TEMPERATURE = 0.7


def branching_sequences(vocabulary, scale=1):
    """They branch early, late and twice over. One is another's prefix, two are equal, and one shares nothing."""
    rng = np.random.default_rng(0)

    def grown(start, length):
        return np.concatenate([start, rng.integers(3, vocabulary, length * scale)])

    trunk = grown(np.arange(0), 11)
    bough = grown(trunk, 6)
    return [trunk, grown(bough, 2), grown(bough, 7), bough, bough, grown(trunk[:2], 9), grown(np.arange(0), 2)]


def as_tree(model, sequences):
    """Return the log-probs of every token but the sequences' first, as the engine computes them."""
    tree = PrefixTree.of([ids[:-1] for ids in sequences])
    positions = torch.from_numpy(np.concatenate(tree.paths))
    tokens = torch.from_numpy(np.concatenate([ids[1:] for ids in sequences]))
    columns = positions, tokens, torch.full(tokens.shape, TEMPERATURE), torch.zeros(0, 1, dtype=torch.long)
    targets = Targets(*(column.to(model.device) for column in columns))
    return score(model, tree.model_inputs(model.device), targets, Squash.of(model, model.device)).log_probs


def each_alone(model, sequences):
    rows = [torch.from_numpy(ids).to(model.device) for ids in sequences]
    logits = torch.cat([model(input_ids=ids[None], use_cache=False).logits[0, :-1] for ids in rows])
    tokens = torch.cat([ids[1:] for ids in rows])
    return -torch.nn.functional.cross_entropy(logits.float() / TEMPERATURE, tokens, reduction="none")


def differences(load, attention, sequences, precision=torch.float32):
    """Relative, of the log-probs and of the gradient. `load` takes the name of an attention."""
    results = []
    for name, log_probs_of in ((attention, as_tree), ("eager", each_alone)):
        model = load(name).eval()
        with torch.autocast(model.device.type, precision, enabled=precision != torch.float32):
            log_probs = log_probs_of(model, sequences)
        log_probs.mean().backward()
        gradient = torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])
        results.append((log_probs.detach(), gradient))
    return [float((ours - alone).norm() / alone.norm()) for ours, alone in zip(*results, strict=True)]
