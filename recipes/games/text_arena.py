"""Any of TextArena's games. A seat answers in free text, or is held to the moves that the game lists."""

import difflib
import random
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from verl_arena import ArenaError, Count, Outcome, Problem, Recipe, Team, after_reasoning
from verl_arena.recipes.games.extras import library, seat

_LIKELY_PLAYERS = (2, 1, *range(3, 16))


@dataclass
class TextArena(Recipe):
    game: str = "TicTacToe-v0"
    players: Count | None = None
    """By default two, or else the fewest that the game takes."""
    moves: str | None = None
    """A regular expression whose matches, in the last line that has any, are the legal moves."""

    def seats(self) -> Sequence[str]:
        if self.players is None:
            self.players = self._usual_players()
        return [seat(player) for player in range(self.players)]

    def check(self) -> None:
        try:
            if self.moves and re.compile(self.moves).groups > 1:
                raise ArenaError("arena.recipe.moves may have one group at most.")
            _Table(self._make, len(self.seats()), seed=0)
        except re.error as error:
            raise ArenaError(f"arena.recipe.moves is no regular expression: {error}") from None
        except (AssertionError, ValueError) as error:
            raise ArenaError(f"arena.recipe.players: {self.game} refuses {self.players}: {error}") from None

    async def workflow(self, problem: Problem, team: Team) -> Outcome:
        table = _Table(self._make, len(self.seats()), seed=team.rng.randrange(2**32))
        done = False
        while not done:
            role = seat(table.to_move)
            messages = table.news() if self.settings.roles[role].conversation else [table.whole_view()]
            turn = await team[role].say("\n".join(messages), choices=self._legal(messages))
            # Many games show an action to every seat, so the reasoning stays out of it.
            done = table.act((after_reasoning(turn.text) or "").strip())
        return table.outcome()

    def _legal(self, messages: Sequence[str]) -> list[str] | None:
        if not self.moves:
            return None
        for line in reversed("\n".join(messages).splitlines()):
            if found := re.findall(self.moves, line):
                return list(dict.fromkeys(found))
        raise ArenaError(f"arena.recipe.moves finds no move in what {self.game} says: {messages[-1:]}")

    def _make(self) -> Any:
        registry = library("textarena.envs.registration", "textarena")
        if self.game not in registry.ENV_REGISTRY:
            near = ", ".join(difflib.get_close_matches(self.game, registry.ENV_REGISTRY)) or "none"
            raise ArenaError(f"arena.recipe.game: TextArena has no {self.game!r}. Similar names: {near}.")
        try:
            return registry.make(self.game)
        except (ImportError, SyntaxError) as error:
            raise ArenaError(f"TextArena cannot load {self.game} in this Python: {error}") from None

    def _usual_players(self) -> int:
        for players in _LIKELY_PLAYERS:
            with suppress(AssertionError, ValueError):
                _Table(self._make, players, seed=0)
                return players
        raise ArenaError(f"Set arena.recipe.players: {self.game} takes no number up to {max(_LIKELY_PLAYERS)}.")


class _Table:
    """One game. TextArena draws from Python's global generator, so each game keeps a state of its own for that."""

    def __init__(self, make: Callable[[], Any], players: int, seed: int) -> None:
        self._players = players
        self._random_state = random.Random(seed).getstate()
        with self._own_chance():
            self._env = self._bare = make()
            self._env.reset(num_players=players, seed=seed)
        while "env" in vars(self._bare):
            self._bare = self._bare.env

    @property
    def to_move(self) -> int:
        return self._bare.state.current_player_id

    def whole_view(self) -> str:
        """As the game's own wrappers write it."""
        with self._own_chance():
            _, view = self._env.get_observation()
        return view.strip() if isinstance(view, str) else "\n".join(text for _, text, _ in view)

    def news(self) -> list[str]:
        """For the seat to move, since its last turn: without its own actions, and with only the latest board."""
        with self._own_chance():
            player, seen = self._bare.get_observation()
        boards = [place for place, (_, _, kind) in enumerate(seen) if kind.name == "GAME_BOARD"]
        return [
            text if sender < 0 else f"[Player {sender}] {text}"
            for place, (sender, text, kind) in enumerate(seen)
            if place not in boards[:-1] and (sender, kind.name) != (player, "PLAYER_ACTION")
        ]

    def act(self, action: str) -> bool:
        """Whether the game is over."""
        with self._own_chance():
            return self._env.step(action)[0]

    def outcome(self) -> Outcome:
        rewards, about = self._env.close()
        illegal = any(own.get("invalid_move") for own in about.values())
        return Outcome(
            {seat(player): rewards[player] for player in range(self._players)}, "illegal" if illegal else None
        )

    @contextmanager
    def _own_chance(self) -> Iterator[None]:
        others = random.getstate()
        random.setstate(self._random_state)
        try:
            yield
        finally:
            self._random_state = random.getstate()
            random.setstate(others)
