"""Teaching a tiny model some scripted turns, so that it can call tools."""

import torch

from benchmarks.tiny_model import tiny_model


def taught(turns, tokenizer, folder, steps):
    """Save a model that has seen two of the turns at each step, and return its folder."""
    model = tiny_model(tokenizer)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 3e-3 * min(1, 3 * (1 - step / steps))
        for turn in (turns[(7 * step + place * 11) % len(turns)] for place in range(2)):
            labels = [-100] * len(turn.prompt_ids) + [
                i if own else -100 for i, own in zip(turn.ids, turn.mask, strict=True)
            ]
            model(torch.tensor([turn.prompt_ids + turn.ids]), labels=torch.tensor([labels])).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    return folder
