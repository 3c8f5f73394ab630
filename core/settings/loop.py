"""The keys of verl's that steer the training loop."""

from dataclasses import dataclass
from pathlib import Path

from verl_arena.settings.schedule import Schedule


@dataclass(frozen=True)
class FilterGroups:
    """verl's `algorithm.filter_groups`, when it is on."""

    metric: str | None = None
    """The figure of a grade that must differ within a group. With None it is the turns' reward."""
    batch_size: int | None = None
    """`data.gen_batch_size`: the problems that are drawn at a time."""
    max_batches: int | None = None
    max_inflight: int = 1
    """Without a `batch_size`, at most so many times `data.train_batch_size` are drawn at a time."""


@dataclass(frozen=True)
class LoopSettings:
    """How long a run is, and when it validates and saves."""

    total_steps: int
    batch_size: int
    schedule: Schedule
    """The run's learning-rate schedule, from which `Schedule.for_policy` makes each policy's."""
    shuffle_seed: int | None = None
    val_before_train: bool = False
    val_only: bool = False
    val_every: int = 0
    """Steps between validations. The last step has one too, and with less than 1 no step has."""
    save_every: int = 0
    """Steps between checkpoints, counted in the same way."""
    keep_checkpoints: int | None = None
    resume_from: Path | None = None
    filter_groups: FilterGroups | None = None
