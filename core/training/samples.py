"""Samples: the flat rows that a learner trains on, made of one turn or of a conversation's turns."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from verl_arena.types.turn import Turn


@dataclass(eq=False)
class Sample:
    """One row of a policy's batch. Each array has an entry for each of `ids`."""

    prompt_ids: list[int]
    ids: list[int]
    """The tokens after the prompt: those sampled, tools' results, and a conversation's later prompts."""
    mask: np.ndarray
    """True for the sampled tokens, which alone carry loss."""
    logprobs: np.ndarray
    """The sampler's log-probs."""
    advantages: np.ndarray
    temperature: float = 1.0
    legal: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """By position in `ids`: the tokens among which a constrained one was drawn."""
    lag: int = 0
    """How often the policy has been updated since it sampled this."""
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    """What optional steps add, under verl's names for its columns, such as `ref_log_prob` and `values`."""
    copies: int = 1
    """How many equal samples this one stands for."""

    @property
    def tokens(self) -> int:
        """How many tokens carry loss."""
        return np.count_nonzero(self.mask)

    @property
    def length(self) -> int:
        """How many tokens the model reads."""
        return len(self.prompt_ids) + len(self.ids)


def to_samples(turns: Sequence[Turn], join: bool) -> list[Sample]:
    """Make samples that hold the turns' sampled tokens in order, with no advantages yet.

    With `join`, a turn whose prompt continues the turn before goes into that turn's sample.
    """
    conversations: list[list[Turn]] = []
    for turn in turns:
        if join and conversations and _continues(conversations[-1][-1], turn):
            conversations[-1].append(turn)
        else:
            conversations.append([turn])
    return [_sample_of(conversation) for conversation in conversations]


def merge_equal(samples: Sequence[Sample]) -> list[Sample]:
    """Replace each set of equal samples by one that has the sum of their advantages."""
    merged: dict[Hashable, Sample] = {}
    for sample in samples:
        tokens = (*sample.prompt_ids, None, *sample.ids)
        key = (tokens, sample.mask.tobytes(), tuple(sample.legal.items()), sample.temperature)
        if equal := merged.get(key):
            sample = replace(equal, advantages=equal.advantages + sample.advantages, copies=equal.copies + 1)
        merged[key] = sample
    return list(merged.values())


def _continues(earlier: Turn, turn: Turn) -> bool:
    transcript = [*earlier.prompt_ids, *earlier.ids]
    return turn.temperature == earlier.temperature and turn.prompt_ids[: len(transcript)] == transcript


def _sample_of(conversation: Sequence[Turn]) -> Sample:
    first, last = conversation[0], conversation[-1]
    prompt_ids = list(first.prompt_ids)
    ids = last.prompt_ids[len(prompt_ids) :] + last.ids
    mask = np.zeros(len(ids), dtype=bool)
    logprobs = np.zeros(len(ids), dtype=np.float32)
    legal: dict[int, tuple[int, ...]] = {}
    for turn in conversation:
        start = len(turn.prompt_ids) - len(prompt_ids)
        span = slice(start, start + len(turn.ids))
        mask[span] = turn.mask
        logprobs[span] = turn.logprobs
        legal |= {start + position: tokens for position, tokens in turn.allowed.items()}
    return Sample(prompt_ids, ids, mask, logprobs, np.zeros_like(logprobs), first.temperature, legal, first.lag)
