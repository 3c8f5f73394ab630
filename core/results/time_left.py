"""How long a run will still take, from how long its steps and validations have."""

import time
from collections import deque
from statistics import fmean

from verl_arena.results.console import Row

_RECENT_STEPS = 20


class TimeLeft:
    """An estimate that is fed the rows of `metrics.jsonl` as they are written."""

    def __init__(self, step: int, total: int, val_every: int) -> None:
        self.step = step
        self._total, self._val_every = total, val_every
        self._steps: deque[float] = deque(maxlen=_RECENT_STEPS)
        self._validation = 0.0
        self._since = time.monotonic()

    def add(self, row: Row) -> None:
        self.step, self._since = row["step"], time.monotonic()
        self._validation = row.get("timing_s/testing", self._validation)
        if "timing_s/step" in row:
            self._steps.append(row["timing_s/step"])

    def seconds(self) -> float | None:
        """Return the estimate, or None before the first step has ended and once it has run out."""
        if not self._steps:
            return None
        coming = range(self.step + 1, self._total + 1)
        validations = 0
        if self._val_every > 0 and coming:
            validations = (self._total - 1) // self._val_every - self.step // self._val_every + 1
        left = len(coming) * fmean(self._steps) + validations * self._validation - (time.monotonic() - self._since)
        return left if left > 0 else None
