"""Comparing packed sequences with each alone. The bare GPU checks use this too."""

import torch

from verl_arena.models.attention import PACKED_SDPA


def packed(sequences):
    positions = torch.cat([torch.arange(len(ids), device=ids.device) for ids in sequences])
    return {"input_ids": torch.cat(sequences)[None], "position_ids": positions[None], "use_cache": False}


def differences(load, sequences, precision):
    """Relative, of the logits and of the gradient. `load` takes the name of an attention."""
    results = []
    for attention, batches in ((PACKED_SDPA, [sequences]), ("eager", [[ids] for ids in sequences])):
        model = load(attention)
        with torch.autocast(model.device.type, precision, enabled=precision != torch.float32):
            logits = torch.cat([model(**packed(batch)).logits[0] for batch in batches]).float()
        torch.nn.functional.cross_entropy(logits, torch.cat(sequences).roll(-1)).backward()
        gradient = torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])
        results.append((logits.detach(), gradient))
    return [float((ours - alone).norm() / alone.norm()) for ours, alone in zip(*results, strict=True)]
