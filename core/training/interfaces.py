"""What the training loop works through. `plugins/` implements these on verl."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from verl_arena.policies.adapters import Adapter
from verl_arena.storage.checkpoint import PolicyState
from verl_arena.training.samples import Sample
from verl_arena.types.episode import Episode
from verl_arena.types.match import Match
from verl_arena.types.problem import Problem

Metrics = dict[str, float]
Timer = Callable[[str], AbstractContextManager[Any]]
"""It adds the time of a block to that of the named stage."""


class Sleeper(Protocol):
    """One model's samplers, which begin asleep."""

    def sleep_samplers(self) -> None: ...

    def wake_samplers(self) -> None:
        """Wake them with the policies as they are now. They may be awake already, but have nothing to sample."""


class Learner(Sleeper, Protocol):
    """One copy of a model, the policies that are trained on it, and their samplers."""

    joins_turns: bool
    """Whether its loss gives the same gradient if a conversation's turns are one sample."""

    def write_policy(self, policy: str, folder: Path) -> None:
        """Write the policy's weights as they are now."""

    def annotate(self, policy: str, samples: Sequence[Sample]) -> Metrics:
        """Add the extras that the estimator or the loss needs from a model, such as a critic's values."""

    def update_policy(self, policy: str, samples: Sequence[Sample], lr: float) -> Metrics:
        """Train on samples that have their advantages. The metric `updated` says whether the weights changed."""

    def finish_updates(self) -> Metrics:
        """Update what the policies share, such as a critic. It is called once a step, after all of them."""

    def hold_snapshots(self, folders: Mapping[str, Path]) -> None:
        """Have the samplers, which are awake, hold these weights under these names, and no other snapshots."""

    def save(self, checkpoint: Path, step: int) -> None:
        """Save whatever it trains beside adapters."""

    def load(self, checkpoint: Path) -> None: ...


class AdapterHolder(Protocol):
    """What the learner of a LoRA policy can do besides."""

    def adapter_shape(self, policy: str) -> Adapter:
        """Return any adapter that fits the model, at this policy's rank."""

    def add_policy(self, policy: str, state: PolicyState) -> None: ...

    def policy_state(self, policy: str) -> PolicyState: ...


class Pending(Protocol):
    """Episodes that are being played."""

    def __call__(self, within: float | None = None) -> list[Episode]:
        """Wait for them. Given seconds, it ignores a request to stop, and raises TimeoutError after those."""


class Episodes(Protocol):
    """Where episodes are played. A wait for them may end in `Stopped`."""

    def share(self, snapshot: Any) -> None:
        """Hand over the recipe's state."""

    def begin(self, problems: Sequence[Problem], samples: int, step: int, matches: Sequence[Match | None]) -> Pending:
        """Begin to roll out training episodes. `matches` has an entry for each problem."""

    def validate(
        self, problems: Sequence[Problem], samples: int, seating: Mapping[str, str], match: Match | None
    ) -> list[Episode]: ...

    def probe(self, seating: Mapping[str, str]) -> Metrics: ...


class Monitor(Protocol):
    """Whoever watches a run: timers, a profiler, loggers and callbacks."""

    def begin_run(self, step: int) -> None:
        """`step` is the last one that is done already."""

    def begin_step(self, step: int) -> None: ...

    def timed(self, stage: str) -> AbstractContextManager[Any]: ...

    def profiled(self) -> AbstractContextManager[Any]: ...

    def speed(self, episodes: Sequence[Episode]) -> Metrics:
        """Return the step's timings and throughput."""

    def log(self, step: int, metrics: Metrics) -> None: ...

    def log_validation(self, episodes: Sequence[Episode]) -> None: ...

    def saved(self, step: int, checkpoint: Path) -> None: ...
