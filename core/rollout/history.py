"""What branches and replays have in common with the episode that they repeat."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from verl_arena.rollout.record import Request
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


def counterpart(request: Request, originals: Iterable[Request]) -> Request:
    """Return the request of the episode itself whose seed a program's request keeps in a replay.

    A teammate's silence may have changed its content. It then stands for the role's only request of that length.
    """
    if not request.digest or request.repeat:
        return request
    length = len(request.conversation)
    of_role = (asked for asked in originals if asked.role == request.role and asked.digest)
    alike = [asked for asked in of_role if len(asked.conversation) == length]
    return alike[0] if len(alike) == 1 else request
