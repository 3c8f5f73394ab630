"""What is particular to a game: telling one from other workflows, its payoffs, and whom each seat is compared with."""

import inspect
import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.settings.game import GameSettings
from verl_arena.settings.run import Settings
from verl_arena.types.episode import Episode, Outcome
from verl_arena.utils.seeds import derive_seed
from verl_arena.utils.validation import suggest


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
        raise ArenaError("arena.league.opponents needs two or more roles that are trained, so that one can be lent.")


def payoffs_of(outcome: Outcome, settings: Settings) -> dict[str, float]:
    """In the order of the roles."""
    scores, roles = outcome.scores, settings.roles
    for role, payoff in scores.items():
        if role not in roles:
            raise ArenaError(f"The Outcome pays {role!r}, not one of {', '.join(roles)}.{suggest(str(role), roles)}")
        if not isinstance(payoff, Real) or not math.isfinite(payoff):
            raise ArenaError(f"The Outcome pays the {role} {payoff!r}, which is not a finite number.")
    if missing := [role for role in settings.learning_roles if role not in scores]:
        raise ArenaError(f"The Outcome has no payoff for the {missing[0]}, which is trained.")
    return {role: float(scores[role]) for role in roles if role in scores}


def forfeited(by: str, game: GameSettings, settings: Settings) -> Outcome:
    own, others = game.forfeit
    return Outcome({role: own if role == by else others for role in settings.roles}, ending="illegal")


def cut_short(game: GameSettings, settings: Settings) -> Outcome:
    return Outcome(dict.fromkeys(settings.roles, game.overlong), ending="overlong")


def group_seats(episode: Episode, seating: Mapping[str, str], game: GameSettings) -> None:
    """A group has one opponent, or an advantage would measure who was drawn."""
    for turn in episode.turns:
        turn.seat = f"{episode.problem.id}/{episode.sample}/{turn.role}"
        if game.baseline == "role":
            turn.group = f"{episode.problem.id}/{turn.role}"
        else:
            turn.group = f"{turn.role}/{derive_seed(*seating.values(), *turn.prompt_ids):x}"


def _returns_outcome(workflow: Callable[..., Any]) -> bool:
    declared = inspect.signature(workflow).return_annotation
    return declared is Outcome or declared in ("Outcome", "verl_arena.Outcome")
