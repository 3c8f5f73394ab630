"""Learning-rate schedules. Each policy's runs over its own updates."""

import math
from dataclasses import dataclass, replace

from verl_arena.settings.arena import PolicySettings

SCHEDULES = ("constant", "linear", "cosine")


@dataclass(frozen=True)
class Schedule:
    """`constant` and `cosine` equal verl's, whose warm-up starts at 0. verl has no `linear`."""

    kind: str
    peak: float
    total: int = 1
    """The updates that it runs over."""
    warmup: int = 0
    min_ratio: float = 0.0
    cycles: float = 0.5
    offset: int = 0
    """1 counts updates from 1, so that the first has a rate above 0."""
    warmup_ratio: float = 0.0
    """The share of a policy's updates that warm up, where `warmup` is 0."""

    def for_policy(self, policy: PolicySettings, total: int) -> "Schedule":
        """Return the run's schedule for a policy that is to be updated `total` times, with its own kind and rate."""
        peak = self.peak if policy.lr is None else policy.lr
        warmup = self.warmup if self.warmup > 0 else int(self.warmup_ratio * total)
        return replace(self, kind=policy.schedule or self.kind, peak=peak, total=total, warmup=warmup)

    def lr(self, updates: int) -> float:
        """Return the rate of a policy that has been updated this many times."""
        updates += self.offset
        if updates < self.warmup:
            return self.peak * updates / self.warmup
        if self.kind == "constant":
            return self.peak
        progress = min(1.0, (updates - self.warmup) / max(1, self.total - self.warmup))
        left = 1 - progress if self.kind == "linear" else (1 + math.cos(2 * math.pi * self.cycles * progress)) / 2
        return self.peak * (self.min_ratio + (1 - self.min_ratio) * left)
