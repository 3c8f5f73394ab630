"""The batches that the engines are compared on. Each has rows that share their prompt and nothing else."""

from typing import NamedTuple

import numpy as np

from verl_arena.training.samples import Sample

PASS_TOKENS = 16_384
TEMPERATURE = 0.6


class Work(NamedTuple):
    rows: int
    prompt: int
    answer: int

    def samples(self, vocabulary: int) -> list[Sample]:
        rng = np.random.default_rng(0)
        prompt = rng.integers(vocabulary, size=self.prompt).tolist()
        samples = []
        for row in range(self.rows):
            ids = [row, *rng.integers(vocabulary, size=self.answer - 1).tolist()]
            logprobs = np.full(self.answer, -np.log(vocabulary), dtype=np.float32)
            advantages = np.full(self.answer, (-1) ** row, dtype=np.float32)
            samples.append(Sample(prompt, ids, np.ones(self.answer, dtype=bool), logprobs, advantages, TEMPERATURE))
        return samples


TEAM = Work(rows=8, prompt=2000, answer=200)
LONG = Work(rows=8, prompt=300, answer=4000)
ONE_PASS = Work(rows=4, prompt=300, answer=PASS_TOKENS // 4 - 300)
