"""Who plays against whom, and the labels of snapshots."""

from dataclasses import dataclass

BASE = "base"
"""The label of the run's own frozen model."""


def snapshot_label(step: int, policy: str = "") -> str:
    """`a@40` is the policy `a` as it was after step 40, and the opponent `@40` is every policy as it was then."""
    return f"{policy}@{step}"


def read_label(label: str) -> tuple[str, int | None]:
    """Return the name and the step in a label. Only a snapshot's has a step. No other code looks inside a label."""
    name, _, step = label.partition("@")
    return name, int(step) if step else None


@dataclass(frozen=True)
class Match:
    """One role against an opponent, who fills all the other roles that are trained."""

    role: str
    opponent: str
    """`base`, a player or a snapshot."""

    @property
    def snapshot(self) -> int | None:
        """The step of the snapshot that is the opponent, if one is."""
        return read_label(self.opponent)[1]
