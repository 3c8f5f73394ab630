"""Teaching a tiny model some roles' formats from scratch."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch

from benchmarks.tiny_model import tiny_model
from verl_arena.text.chat import Chat
from verl_arena.tools.testing import byte_tokenizer

T = TypeVar("T")
Format = Callable[[T, random.Random], tuple[str, str]]
"""Makes a role's prompt and its answer from an item."""


def answer_logprobs(model: Any, examples: list[tuple[list[int], list[int]]], temperature: float = 1.0) -> torch.Tensor:
    """The log-probability of each (prompt, answer) pair's answer."""

    def padded(rows: Any) -> torch.Tensor:
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)

    ids = padded(prompt + answer for prompt, answer in examples)
    mask = padded([0] * len(prompt) + [1] * len(answer) for prompt, answer in examples)
    logprobs = (model(ids[:, :-1]).logits / temperature).log_softmax(-1).gather(-1, ids[:, 1:, None])[..., 0]
    return (logprobs * mask[:, 1:]).sum(-1)


def pretrain(
    items: Sequence[T], asks: Mapping[str, Format[T]], targets: Mapping[str, float], folder: Path, batch_size: int = 16
) -> None:
    """Train until each role's chance of sampling its whole answer, at temperature 0.6, reaches its target."""
    tokenizer, rng = byte_tokenizer(), random.Random(0)
    chat, model = Chat(tokenizer), tiny_model(tokenizer, width=96, layers=2)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, betas=(0.9, 0.98))

    def batch(ask: Format[T], size: int) -> list[tuple[list[int], list[int]]]:
        return [
            (chat.encode([{"role": "user", "content": prompt}]), [*chat.encode_text(answer), tokenizer.eos_token_id])
            for prompt, answer in [ask(item, rng) for item in rng.sample(items, size)]
        ]

    held, started = {role: batch(ask, 128) for role, ask in asks.items()}, time.monotonic()
    for step in range(1, 5001):
        optimizer.param_groups[0]["lr"] = 3e-3 * min(1, step / 50)
        for ask in asks.values():
            (-answer_logprobs(model, batch(ask, batch_size)).mean()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step % 25 == 0:
            with torch.no_grad():
                chances = {role: float(answer_logprobs(model, own, 0.6).exp().mean()) for role, own in held.items()}
            shown = ", ".join(f"{role} {chance:.0%}" for role, chance in chances.items())
            print(f"step {step}, {time.monotonic() - started:.0f} s: {shown}", flush=True)
            if all(chances[role] >= target for role, target in targets.items()):
                tokenizer.save_pretrained(folder)
                model.save_pretrained(folder)
                return
    raise SystemExit(f"The model did not reach {targets}.")
