"""In bf16, a batch of two policies and the base samples what each would under peft in fp32, within a memory budget."""

import asyncio

import torch

from tests.adapters import random_adapter
from tests.e2e.runs import peft_logprobs
from verl_arena.models.settings import ModelSettings
from verl_arena.samplers.embedded import EmbeddedSampler
from verl_arena.types.sampling import Sampling

TOLERANCE = 0.5
"""In log space. Another policy's log-probs must be further off than this."""
MEMORY = 600_000
POLICIES = ("a", "b", "base")


def check(base, device):
    sampler = EmbeddedSampler(ModelSettings(str(base)), device, "bfloat16", memory=MEMORY)
    folders = {"base": None, "a": base.parent / "a", "b": base.parent / "b"}
    for seed, policy in enumerate("ab"):
        adapter = random_adapter(base, seed)
        adapter.save(folders[policy])
        sampler.load_adapter(policy, adapter)
    taken = []
    sampler.model.register_forward_hook(lambda *_: taken.append(sampler._batch.store.bytes))
    requests = [(POLICIES[n % 3], [40 + n] * (5 + 7 * n), Sampling(24, temperature=0.6), n) for n in range(12)]

    async def together():
        return await asyncio.gather(*(sampler.generate(*request) for request in requests))

    gaps = {(speaker, judge): 0.0 for speaker in POLICIES for judge in POLICIES}
    for (speaker, prompt, _, _), answer in zip(requests, asyncio.run(together()), strict=True):
        for judge, folder in folders.items():
            gap = (peft_logprobs(base, folder, prompt, answer.ids, 0.6) - torch.tensor(answer.logprobs)).abs().max()
            gaps[speaker, judge] = max(gaps[speaker, judge], float(gap))
    own = max(gap for (speaker, judge), gap in gaps.items() if speaker == judge)
    other = min(gap for (speaker, judge), gap in gaps.items() if speaker != judge)
    assert own < TOLERANCE < other, gaps
    assert max(taken) + sampler.model.get_memory_footprint() <= MEMORY
    return f"log-probs within {own:.3f} of their own policy's, and {other:.2f} or more from another's"
