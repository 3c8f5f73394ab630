"""Who plays against whom."""

from dataclasses import dataclass

BASE = "base"
"""The name of the frozen model, wherever a policy is named."""
SNAPSHOT_MARK = "@"
"""`a@40` is the policy `a` as it was after step 40, and the opponent `@40` is every policy as it was then."""


def is_base(name: str) -> bool:
    """`base` is the run's own model. Another is named after a policy or a role that has it, as in `base:critic`."""
    return name.partition(":")[0] == BASE


def snapshot_name(step: int) -> str:
    return f"{SNAPSHOT_MARK}{step}"


@dataclass(frozen=True)
class Match:
    """One role against an opponent, who fills all the other roles that are trained."""

    role: str
    opponent: str
    """`base`, a player or a snapshot."""

    @property
    def snapshot(self) -> int | None:
        return int(self.opponent[1:]) if self.opponent.startswith(SNAPSHOT_MARK) else None
