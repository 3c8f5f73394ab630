"""`arena.game` and `arena.league`."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Ge

from verl_arena.types.match import BASE
from verl_arena.utils.validation import Count, Strict

SELF = "self"
SNAPSHOTS = "snapshots"
RANDOM = "random"
"""The player that every game has: it picks evenly among the legal moves."""

Weight = Annotated[float, Ge(0)]


@dataclass(frozen=True)
class GameSettings(Strict):
    baseline: Literal["role", "state"] = "role"
    """Whom a seat's payoff is compared with: the same role in a problem's other games, or all who had its prompt."""
    pull: Weight = 0.0
    """Towards even odds among the legal moves of `say(choices=...)`."""
    forfeit: tuple[float, float] = (-1.0, 1.0)
    """After an illegal move: the payoff of the seat that made it, and of every other."""
    overlong: float | None = None
    """Every seat's payoff in a game that passes `arena.max_turns` or the prompt limit. By default a forfeit's."""
    players: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Opponents by name: `{path, name, **options}` of a function, or `{endpoint}`."""
    rivals: tuple[str, ...] = (BASE,)
    """Whom validation plays against, beside the policies themselves."""


@dataclass(frozen=True)
class LeagueSettings(Strict):
    every: Count | None = None
    """Steps between snapshots."""
    opponents: dict[str, Weight] = field(default_factory=lambda: {SELF: 1.0})
    """How often a problem is played against `self`, `snapshots`, `base` or a player."""
    draw: Literal["latest", "uniform", "hard"] = "uniform"
    """Among the snapshots. `hard` favours those that have lately won."""
    loaded: Count = 4
    """The most snapshots that one step plays against, and so that the samplers hold."""

    def __post_init__(self) -> None:
        if not any(self.opponents.values()):
            raise ValueError("every weight in opponents is 0")
        if self.opponents.get(SNAPSHOTS) and not self.every:
            raise ValueError("to play against snapshots, set `every` to the steps between them")

    @property
    def plays_others(self) -> bool:
        return any(weight for name, weight in self.opponents.items() if name != SELF)
