"""The one rule for which groups can teach nothing."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

_FLAT = 1e-6


@dataclass(frozen=True)
class Groups:
    """A batch's scored rows, by what their groups can teach."""

    varied: list[list[int]]
    flat: list[list[int]]
    """Their rewards are equal within float32 rounding."""
    lone: list[int]

    @property
    def rows_without_signal(self) -> list[int]:
        return [row for group in self.flat for row in group] + self.lone


def sort_groups(rewards: Sequence[float], index: Iterable[Hashable]) -> Groups:
    """`index` gives each row's group. An unscored (NaN) row is in none."""
    by_group = defaultdict(list)
    for row, group in enumerate(index):
        if not math.isnan(rewards[row]):
            by_group[group].append(row)

    groups = Groups(varied=[], flat=[], lone=[])
    for rows in by_group.values():
        values = [rewards[row] for row in rows]
        if len(rows) == 1:
            groups.lone.extend(rows)
        elif max(values) - min(values) <= _FLAT * max(map(abs, values)):
            groups.flat.append(rows)
        else:
            groups.varied.append(rows)
    return groups
