"""Opponents that are no adapter: functions, and other models."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from verl_arena.errors import ArenaError, EpisodeError
from verl_arena.samplers.endpoint import ChatEndpoint
from verl_arena.settings.arena import EndpointSettings
from verl_arena.settings.game import RANDOM, SELF, SNAPSHOTS, GameSettings
from verl_arena.settings.run import Settings
from verl_arena.types.match import BASE
from verl_arena.types.message import Message
from verl_arena.utils.loading import load_object, options_of, with_typed_options
from verl_arena.utils.threads import call_user
from verl_arena.utils.validation import Strict, parse, require_known


@dataclass(frozen=True)
class Script:
    name: str
    function: Callable[..., Any]

    async def answer(self, messages: Sequence[Message], choices: Sequence[str], seed: int) -> str:
        copies = [dict(message) for message in messages]
        text = await call_user(self.function, copies, list(choices), random.Random(seed))
        if not isinstance(text, str):
            message = f"The player {self.name} must return text, not {type(text).__name__}."
            raise EpisodeError(message, f"what the player {self.name} returned")
        return text


Player = Script | ChatEndpoint


@dataclass(frozen=True)
class _OnEndpoint(Strict):
    endpoint: EndpointSettings


def load_players(game: GameSettings, settings: Settings) -> dict[str, Player]:
    """Also checks every opponent that the settings name."""
    players: dict[str, Player] = {RANDOM: Script(RANDOM, _random_move)}
    if RANDOM in settings.policies:
        raise ArenaError(f"In a game, {RANDOM!r} is a built-in player, so a policy needs another name.")
    for name, spec in game.players.items():
        key = f"arena.game.players.{name}"
        if not re.fullmatch(r"\w[\w-]*", name) or name in (BASE, RANDOM, SELF, SNAPSHOTS, *settings.policies):
            raise ArenaError(f"{key}: choose a name that nothing else has, of letters, digits, - and _ only.")
        if "endpoint" in spec:
            players[name] = ChatEndpoint(parse(_OnEndpoint, spec, key).endpoint, f"{key}.endpoint")
        else:
            players[name] = Script(name, with_typed_options(load_object(spec, key), options_of(spec), key))

    require_known(game.rivals, [BASE, *players], "arena.game.rivals")
    if league := settings.arena.league:
        require_known(league.opponents, [SELF, SNAPSHOTS, BASE, *players], "arena.league.opponents")
    return players


async def _random_move(messages: Sequence[Message], choices: Sequence[str], rng: random.Random) -> str:
    if not choices:
        raise ArenaError(f"The {RANDOM} player needs a game that lists its legal moves, as in say(choices=[...]).")
    return rng.choice(choices)
