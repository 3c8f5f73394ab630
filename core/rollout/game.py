"""What is particular to a game: telling one from other workflows, and its payoffs."""

import contextlib
import inspect
import math
from collections.abc import Callable, Collection
from numbers import Real
from typing import Any

from verl_arena.errors import ArenaError, EpisodeError
from verl_arena.settings.game import GameSettings
from verl_arena.settings.run import Settings
from verl_arena.types.episode import Outcome
from verl_arena.utils.loading import type_hint
from verl_arena.utils.validation import suggest

_FAULTY = "the workflow's Outcome"


def game_of(settings: Settings, workflow: Callable[..., Any]) -> GameSettings | None:
    """A workflow is a game if `arena.game` is set, or if it is declared to return an Outcome."""
    return settings.arena.game or (GameSettings() if _returns_outcome(workflow) else None)


def check_game(settings: Settings) -> None:
    for name, role in settings.roles.items():
        if role.baseline == "pass_on":
            raise ArenaError(
                f"arena.roles.{name}.baseline=pass_on would hand it another seat's turn, which may be private. "
                "In a game, use empty or base."
            )
    if settings.arena.branching:
        raise ArenaError("arena.branching does not work in a game. arena.game.baseline=state compares equal prompts.")
    league = settings.arena.league
    if league and league.plays_others and len(settings.learning_roles) < 2:
        raise ArenaError(
            "arena.league.opponents needs two or more roles that are trained, so that an opponent can take one of them."
        )


def payoffs_of(outcome: Outcome, spoke: Collection[str], settings: Settings) -> dict[str, float]:
    """Check the payoffs, and return them in the order of the roles. Each trained role that `spoke` needs one."""
    scores, roles = outcome.scores, settings.roles
    for role, payoff in scores.items():
        if role not in roles:
            hint = suggest(str(role), roles)
            raise EpisodeError(
                f"The Outcome has a payoff for {role!r}, which is not one of {', '.join(roles)}.{hint}", _FAULTY
            )
        if not is_finite(payoff):
            raise EpisodeError(
                f"The Outcome gives the {role} the payoff {payoff!r}, which is not a finite number.", _FAULTY
            )
    for role in settings.learning_roles:
        if role in spoke and role not in scores:
            raise EpisodeError(f"The Outcome has no payoff for the {role}, which is trained.", _FAULTY)
    return {role: float(scores[role]) for role in roles if role in scores}


def forfeited(by: str, game: GameSettings, settings: Settings) -> Outcome:
    own, others = game.forfeit
    return Outcome({role: own if role == by else others for role in settings.roles}, ending="illegal")


def cut_short(game: GameSettings, settings: Settings) -> Outcome:
    """By default every seat is paid as if it had forfeited, so that stalling is no way out of a lost game."""
    payoff = game.forfeit[0] if game.overlong is None else game.overlong
    return Outcome(dict.fromkeys(settings.roles, payoff), ending="overlong")


def is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _returns_outcome(workflow: Callable[..., Any]) -> bool:
    function = getattr(workflow, "func", workflow)
    with contextlib.suppress(NameError, KeyError, AttributeError):
        return type_hint(function, "return") is Outcome
    # The name may be imported for type checkers only.
    declared = str(inspect.signature(workflow).return_annotation)
    return declared.strip("'").rpartition(".")[2] == "Outcome"
