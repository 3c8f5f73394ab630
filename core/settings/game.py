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
    """What a payoff is compared with to compute advantages.

    `role` compares it with the same role's payoffs in the problem's other games. `state` compares each turn with all
    turns in the step that had the same role, prompt and opponent.
    """
    pull: Weight = 0.0
    """The weight of a KL-to-uniform term in the loss, over the legal actions of `say(choices=...)`.

    It keeps the policy exploring.
    """
    forfeit: tuple[float, float] = (-1.0, 1.0)
    """The payoffs after an illegal move: first for the role that made the move, then for every other role."""
    overlong: float | None = None
    """Every role's payoff in a game that exceeds `arena.max_turns` or the prompt length limit.

    Defaults to the first value of `forfeit`.
    """
    players: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Fixed opponents, by name. Each is `{path, name, **options}` for a function, or `{endpoint}` for an API."""
    rivals: tuple[str, ...] = (BASE,)
    """The opponents that the policies play against in validation, in addition to self-play."""


@dataclass(frozen=True)
class LeagueSettings(Strict):
    every: Count | None = None
    """The number of steps between snapshots of the policies. With null, no snapshots are taken."""
    opponents: dict[str, Weight] = field(default_factory=lambda: {SELF: 1.0})
    """The weights with which each problem's opponent is drawn.

    The keys are `self`, `snapshots`, `base` or a player's name. Defaults to `{self: 1}`.
    """
    draw: Literal["latest", "uniform", "hard"] = "uniform"
    """How a snapshot is chosen as the opponent.

    `latest` takes the newest, `uniform` draws any with equal probability, and `hard` favours snapshots that have
    recently won.
    """
    loaded: Count = 4
    """The maximum number of snapshots that one step plays against, and that the rollout servers keep loaded."""

    def __post_init__(self) -> None:
        if not any(self.opponents.values()):
            raise ValueError("every weight in opponents is 0")
        if self.opponents.get(SNAPSHOTS) and not self.every:
            raise ValueError("to play against snapshots, set `every` to the steps between them")

    @property
    def plays_others(self) -> bool:
        return any(weight for name, weight in self.opponents.items() if name != SELF)
