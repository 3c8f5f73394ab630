"""What the episodes of a branched group have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from verl_arena.rollout.team import Request
from verl_arena.types.turn import Turn


@dataclass(frozen=True)
class History:
    """The turns that a play says again, each with the seed that it was first said with."""

    samples: Mapping[tuple[str, str | int], int] = field(default_factory=dict)
    """By a turn's identity, the sample that first said it. The earliest turns come first."""

    def sample_of(self, request: Request | Turn) -> int | None:
        return self.samples.get(request.identity)

    def is_next(self, request: Request) -> bool:
        """Whether it follows from the history alone, and so has the same prompt in every branch."""
        return self.sample_of(request) is None and all(self.sample_of(turn) is not None for turn in request.heard)

    def continued(self, asked: Sequence[Request], sample: int) -> "History":
        """With the next turns of this sample."""
        added = {request.identity: sample for request in asked if self.is_next(request)}
        return History({**self.samples, **added})

    @property
    def root(self) -> int | None:
        return next(iter(self.samples.values()), None)
