"""Any of TextArena's games. A seat answers in free text, or is held to the moves that the game lists."""

import io
import random
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy

from verl_arena import ArenaError, Count, IllegalMove, Outcome, Problem, Recipe, Team, after_reasoning
from verl_arena.recipes.games.extras import library, require_game, seat
from verl_arena.recipes.games.text_arena_faults import REFUSED, folder_of, make, repair, unwrapped

_LIKELY_PLAYERS = (2, 1, *range(3, 16))
_DOWNLOAD = "python -m nltk.downloader words averaged_perceptron_tagger_eng"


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
            table = _Table(self._make, len(self.seats()), seed=0)
        except re.error as error:
            raise ArenaError(f"arena.recipe.moves is not a valid regular expression: {error}") from None
        except (AssertionError, ValueError) as error:
            raise ArenaError(f"arena.recipe.players: {self.game} refuses {self.players}: {error}") from None
        try:
            table.whole_view()
        except ValueError as error:
            if not all(role.conversation for role in self.settings.roles.values()):
                raise ArenaError(
                    f"arena.recipe.game: the wrappers of {self.game} fail ({error}). "
                    "Give each role conversation=true, or take the game without -train."
                ) from None

    async def workflow(self, problem: Problem, team: Team) -> Outcome:
        table = _Table(self._make, len(self.seats()), seed=team.rng.randrange(2**32))
        done = False
        while not done:
            role = seat(table.to_move)
            messages = table.news() if self.settings.roles[role].conversation else [table.whole_view()]
            turn = await team[role].say("\n".join(messages), choices=self._legal(messages))
            try:
                # Many games show an action to every seat, so the reasoning stays out of it.
                done = table.act((after_reasoning(turn.text) or "").strip())
            except (ValueError, TypeError, LookupError, ArithmeticError) as error:
                # Games raise on moves that their authors did not foresee, such as one from a lake in Stratego.
                warnings.warn(f"{self.game} raised {type(error).__name__} on a move, which forfeits.", stacklevel=1)
                raise IllegalMove(turn) from error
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
        require_game(self.game, registry.ENV_REGISTRY, "TextArena")
        if reason := REFUSED.get(folder_of(registry.ENV_REGISTRY[self.game].entry_point)):
            raise ArenaError(f"arena.recipe.game: {self.game} cannot be played, because {reason}.")
        try:
            # Word games would ask NLTK's server for their lists in every game, also when they are on the disk.
            with patch.object(library("nltk", "textarena"), "download"):
                return make(self.game)
        except SyntaxError as error:
            raise ArenaError(f"arena.recipe.game: {self.game} needs Python 3.12 ({error}).") from None
        except ImportError as error:
            raise ArenaError(f"arena.recipe.game: TextArena cannot load {self.game}: {error}") from None
        except LookupError as error:
            if "nltk" not in str(error).lower():
                raise
            raise ArenaError(f"arena.recipe.game: {self.game} needs NLTK's word lists. Run: {_DOWNLOAD}") from None

    def _usual_players(self) -> int:
        for players in _LIKELY_PLAYERS:
            with suppress(AssertionError, ValueError):
                _Table(self._make, players, seed=0)
                return players
        raise ArenaError(f"Set arena.recipe.players: {self.game} takes no number up to {max(_LIKELY_PLAYERS)}.")


class _Table:
    """One game. TextArena draws from Python's and NumPy's global generators, so each game keeps their states."""

    def __init__(self, build: Callable[[], Any], players: int, seed: int) -> None:
        self._players = players
        self._last_news: dict[int, list[str]] = {}
        self._random_state = random.Random(seed).getstate()
        self._numpy_state = numpy.random.RandomState(seed).get_state()
        with self._isolated():
            self._env = build()
            self._env.reset(num_players=players, seed=seed)
        self._bare = unwrapped(self._env)
        repair(self._bare)

    @property
    def to_move(self) -> int:
        return self._bare.state.current_player_id

    def whole_view(self) -> str:
        """As the game's own wrappers write it."""
        with self._isolated():
            _, view = self._env.get_observation()
        return view.strip() if isinstance(view, str) else "\n".join(text for _, text, _ in view)

    def news(self) -> list[str]:
        """Return what is new for the seat to move, without its own actions, and with only the latest board.

        A seat that is asked again without a word is told the same as before.
        """
        with self._isolated():
            player, seen = self._bare.get_observation()
        boards = [place for place, (_, _, kind) in enumerate(seen) if kind.name == "GAME_BOARD"]
        news = [
            text if sender < 0 else f"[Player {sender}] {text}"
            for place, (sender, text, kind) in enumerate(seen)
            if place not in boards[:-1] and (sender, kind.name) != (player, "PLAYER_ACTION")
        ]
        self._last_news[player] = news or self._last_news.get(player, [])
        return self._last_news[player]

    def act(self, action: str) -> bool:
        """Whether the game is over."""
        with self._isolated():
            return self._env.step(action)[0]

    def outcome(self) -> Outcome:
        rewards, about = self._env.close()
        illegal = any(own.get("invalid_move") for own in about.values())
        return Outcome(
            {seat(player): rewards[player] for player in range(self._players)}, "illegal" if illegal else None
        )

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        """Run the game's code on its own generators, and without the lines that some games print for debugging."""
        self._swap_generators()
        try:
            with redirect_stdout(io.StringIO()):
                yield
        finally:
            self._swap_generators()

    def _swap_generators(self) -> None:
        """Exchange the states that are kept here with those of the global generators."""
        outgoing = random.getstate(), numpy.random.get_state()
        random.setstate(self._random_state)
        numpy.random.set_state(self._numpy_state)
        self._random_state, self._numpy_state = outgoing
