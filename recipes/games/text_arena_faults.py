"""The games of TextArena 0.7 that cannot be played, and repairs for those that would fail, stall or be slow.

A game is named by its folder in `textarena.envs`, which all of its variants share.
"""

import copy
import functools
from typing import Any

from verl_arena.recipes.games.extras import library

_PAID = "it calls a paid model on OpenRouter in every game"
REFUSED = {
    "Debate": _PAID,
    "GuessWho": _PAID,
    "ScenarioPlanning": _PAID,
    "TwentyQuestions": _PAID,
    "BabyAiText": "it is written for an older TextArena",
    "Klondike": "its source is not valid Python",
    "ScorableGames": "TextArena's package lacks its data files",
    "UsedCar": "TextArena's package lacks its code",
    "UsedCarNegotiation": "TextArena's package lacks its data files",
}
_SLOW_TO_BUILD = ("Codenames", "DontSayIt", "SpellingBee", "WordChains", "WordLadder", "Wordle")
"""Each reads whole dictionaries when it is built, and changes none of them in play."""


class _ArgumentsSwapped:
    """For games that put the sender before the message, and the reward before the reason."""

    def add_observation(self: Any, *given: Any, **named: Any) -> None:
        if given and isinstance(given[0], int):
            sender, message, kind = given
            given = (message, kind, sender)
        super().add_observation(*given, **named)  # type: ignore[misc]

    def set_invalid_move(self: Any, reward: Any, reason: Any) -> None:
        super().set_invalid_move(reason=reason, reward=reward)  # type: ignore[misc]


class _MessagesWithoutKind:
    """For games that do not say what kind of message they send."""

    def add_observation(self: Any, **named: Any) -> None:
        kinds = library("textarena", "textarena").ObservationType
        named.setdefault("observation_type", kinds.PLAYER_ACTION if "from_id" in named else kinds.GAME_MESSAGE)
        super().add_observation(**named)  # type: ignore[misc]


class _SolverWins:
    """For puzzles that declare their one player the winner, as a game of several would."""

    def set_winners(self: Any, player_ids: list[int], reason: str) -> None:
        self.set_outcome(reward=1.0, reason=reason)


class _WinnerMisnamed:
    """For games of two that confuse the calls for one winner and for several."""

    def set_winner(self: Any, player_id: int | None = None, *, reason: str, player_ids: int | None = None) -> None:
        super().set_winner(player_ids if player_id is None else player_id, reason)  # type: ignore[misc]

    set_winners = set_winner


class _OutSeatForfeits:
    """For games that put a seat out for invalid moves and then go on asking it, so that it could stall for ever."""

    def step(self: Any, *given: Any, **named: Any) -> tuple[bool, Any]:
        done, about = super().step(*given, **named)  # type: ignore[misc]
        out = [player for player in self.elimination_order if self.game_info[player]["invalid_move"]]
        if not done and self.current_player_id in out:
            self.set_winners([player for player in range(self.num_players) if player not in out], "Invalid moves.")
        return self.done, about


class _NoTurnLimit:
    """For games with a variant whose limit is None."""

    def check_turn_limit(self: Any) -> bool:
        return self.max_turns is not None and super().check_turn_limit()  # type: ignore[misc]


_REPAIRS: dict[str, type] = {
    "CharacterConclave": _MessagesWithoutKind,
    "Checkers": _WinnerMisnamed,
    "Countdown": _ArgumentsSwapped,
    "Cryptarithm": _ArgumentsSwapped,
    "DontSayIt": _NoTurnLimit,
    "FifteenPuzzle": _SolverWins,
    "MarketEntryGame": _OutSeatForfeits,
    "Poker": _OutSeatForfeits,
    "PublicGoodsGame": _OutSeatForfeits,
    "Santorini": _OutSeatForfeits,
    "Slitherlink": _ArgumentsSwapped,
    "Tak": _WinnerMisnamed,
    "ThreeCardMonte": _ArgumentsSwapped,
}


def folder_of(entry_point: Any) -> str:
    """Return the folder of a game that ships with TextArena, and no text for one that a user has registered."""
    before, _, rest = str(entry_point).partition("textarena.envs.")
    return "" if before else rest.partition(".")[0]


def make(game: str) -> Any:
    """Build a game with its wrappers. The games of one name share their dictionaries."""
    registry = library("textarena.envs.registration", "textarena")
    spec = registry.ENV_REGISTRY[game]
    if folder_of(spec.entry_point) not in _SLOW_TO_BUILD:
        return registry.make(game)
    env = copy.copy(_built_once(game))
    for wrapper in spec.default_wrappers or ():
        env = wrapper(env)
    return env


def unwrapped(env: Any) -> Any:
    while "env" in vars(env):
        env = env.env
    return env


@functools.cache
def _built_once(game: str) -> Any:
    env = unwrapped(library("textarena.envs.registration", "textarena").make(game))
    if folder_of(env.entry_point) == "WordChains":
        # It comes from a set, whose order differs from one process to the next.
        env.word_list.sort()
    return env


def repair(env: Any) -> None:
    """Give a game that has been reset a subclass of its state, if it needs one."""
    if mixin := _REPAIRS.get(folder_of(env.entry_point)):
        env.state.__class__ = _with_mixin(mixin, env.state.__class__)


@functools.cache
def _with_mixin(mixin: type, kind: type) -> type:
    return type(kind.__name__, (mixin, kind), {})
