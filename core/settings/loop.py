"""The keys of verl's that steer the training loop."""

from dataclasses import dataclass
from pathlib import Path

from verl_arena.settings.schedule import Schedule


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
