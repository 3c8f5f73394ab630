"""From turns' rewards to samples' advantages, through any estimator."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from verl_arena.training.samples import Sample
from verl_arena.types.turn import Turn


@dataclass(frozen=True)
class Trajectories:
    """What an estimator sees. Each array has a row for each trajectory, and a column for each of its sampled tokens.

    A trajectory is the turns of one role in one episode that share a group and a reward. So an episode counts once in
    its group, however often the role spoke.
    """

    groups: list[str]
    rewards: np.ndarray
    """The trajectory's reward on its last token, and 0 elsewhere."""
    mask: np.ndarray
    """False beyond the trajectory's end."""
    extras: dict[str, np.ndarray]
    """The samples' own."""


@dataclass(frozen=True)
class Estimate:
    """What an estimator returns, in the shape of its `Trajectories`."""

    advantages: np.ndarray
    extras: dict[str, np.ndarray]
    """More for the samples to carry, such as a critic's `returns`."""
    metrics: dict[str, float]


Estimator = Callable[[Trajectories], Estimate]


def assign_advantages(turns: Sequence[Turn], samples: Sequence[Sample], estimator: Estimator) -> dict[str, float]:
    """Set the advantages of the samples and of the turns that they were made of, and return metrics."""
    rows: dict[tuple[str, float | None, Hashable], int] = {}
    row_of_turn = [rows.setdefault((turn.group, turn.reward, turn.seat or turn), len(rows)) for turn in turns]
    turn_lengths = np.array([turn.tokens for turn in turns])
    layout = _Layout(samples, np.repeat(row_of_turn, turn_lengths))

    rewards = np.zeros(layout.mask.shape, dtype=np.float32)
    last_tokens = layout.mask.sum(axis=1) - 1
    rewards[np.arange(len(rows)), last_tokens] = [reward for _, reward, _ in rows]
    extras = {name: layout.gather([sample.extras[name] for sample in samples]) for name in samples[0].extras}
    estimate = estimator(Trajectories([group for group, _, _ in rows], rewards, layout.mask, extras))

    for sample, advantages in zip(samples, layout.scatter(estimate.advantages), strict=True):
        sample.advantages = advantages
    for name, column in estimate.extras.items():
        for sample, values in zip(samples, layout.scatter(column), strict=True):
            sample.extras[name] = values

    by_token = np.concatenate([sample.advantages[sample.mask] for sample in samples], dtype=float)
    turn_starts = turn_lengths.cumsum() - turn_lengths
    means = np.add.reduceat(by_token, turn_starts) / turn_lengths
    for turn, mean in zip(turns, means.tolist(), strict=True):
        turn.advantage = mean
    return estimate.metrics | {"signal": float(np.mean(means != 0))}


class _Layout:
    """Moves values between the samples' tokens and the trajectories' rows."""

    def __init__(self, samples: Sequence[Sample], row_of_token: np.ndarray) -> None:
        """`row_of_token` has an entry for each sampled token, in the samples' order."""
        sampled = np.flatnonzero(np.concatenate([sample.mask for sample in samples]))
        self._positions = sampled[np.argsort(row_of_token, kind="stable")]
        self._sample_ends = np.cumsum([len(sample.ids) for sample in samples])
        lengths = np.bincount(row_of_token)
        self.mask = np.arange(lengths.max()) < lengths[:, None]

    def gather(self, by_sample: Sequence[np.ndarray]) -> np.ndarray:
        rows = np.zeros(self.mask.shape, dtype=np.float32)
        rows[self.mask] = np.concatenate(by_sample)[self._positions]
        return rows

    def scatter(self, rows: np.ndarray) -> list[np.ndarray]:
        values = np.zeros(self._sample_ends[-1], dtype=np.float32)
        values[self._positions] = rows[self.mask]
        return np.split(values, self._sample_ends[:-1])
