"""Any of OpenSpiel's games, with each answer held to the legal moves."""

import asyncio
import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from verl_arena import ArenaError, IllegalMove, Outcome, Play, Problem, Recipe, Team
from verl_arena.recipes.games.extras import library, require_game, seat

MAX_STATES = 20_000
"""In the tree of a game whose exploitability is measured."""


@dataclass
class OpenSpiel(Recipe):
    game: str = "tic_tac_toe"
    """With any parameters, as in `leduc_poker(players=3)`."""
    exploitability: bool = False
    """Measure it exactly in each validation, by asking the policies about every information state."""

    def view(self, state: Any) -> str:
        """What the player to move is told. It must hold nothing that this player may not know."""
        kind, player = self._game.get_type(), state.current_player()
        if kind.information == kind.Information.PERFECT_INFORMATION:
            seen = str(state)
        elif kind.provides_information_state_string:
            seen = state.information_state_string(player)
        else:
            seen = state.observation_string(player)
        return f"You are player {player} in {kind.long_name}.\n{seen.rstrip()}"

    def moves(self, state: Any) -> dict[str, int]:
        """The legal actions, by the text that stands for each."""
        names = {action: state.action_to_string(action).strip() for action in state.legal_actions()}
        uses = Counter(names.values())
        return {name if name and uses[name] == 1 else f"{name} #{action}": action for action, name in names.items()}

    def seats(self) -> Sequence[str]:
        return [seat(player) for player in range(self._game.num_players())]

    def check(self) -> None:
        kind = self._game.get_type()
        has_view = kind.provides_information_state_string or kind.provides_observation_string
        if kind.dynamics == kind.Dynamics.MEAN_FIELD:
            raise ArenaError(f"arena.recipe.game: {self.game} is a mean-field game, which has no turns.")
        if kind.short_name == "crossword":
            raise ArenaError(f"arena.recipe.game: {self.game} does not list its legal moves.")
        if not has_view and kind.information != kind.Information.PERFECT_INFORMATION:
            raise ArenaError(f"arena.recipe.game: {self.game} has no text for what a player may know.")
        if self.exploitability:
            self._check_measurable()

    async def workflow(self, problem: Problem, team: Team) -> Outcome:
        game = self._game
        # A few games draw from a generator of their own.
        if seeds := game.get_parameters().keys() & {"seed", "rng_seed"}:
            game = self._load(dict.fromkeys(seeds, team.rng.randrange(2**31)))
        state = game.new_initial_state()
        while not state.is_terminal():
            if state.is_chance_node():
                actions, chances = zip(*state.chance_outcomes(), strict=True)
                state.apply_action(team.rng.choices(actions, chances)[0])
                continue
            moves = self.moves(state)
            try:
                turn = await team[seat(state.current_player())].say(self.view(state), choices=list(moves))
            except IllegalMove as error:
                lowest, highest = game.min_utility(), game.max_utility()
                return Outcome(
                    {role: lowest if role == error.turn.role else highest for role in self.seats()}, "illegal"
                )
            state.apply_action(moves[turn.text])
        return Outcome(dict(zip(self.seats(), state.returns(), strict=True)))

    async def probe(self, play: Play) -> dict[str, float]:
        if not self.exploitability:
            return {}
        table = library("open_spiel.python.policy", "openspiel").TabularPolicy(self._game)

        async def fill(state: Any) -> None:
            moves = self.moves(state)
            odds = await play.odds(seat(state.current_player()), self.view(state), list(moves))
            row = table.policy_for_key(state.information_state_string())
            for move, action in moves.items():
                row[action] = odds[move]

        await asyncio.gather(*map(fill, table.states))
        measures = library("open_spiel.python.algorithms.exploitability", "openspiel")
        return {"exploitability": float(measures.nash_conv(self._game, table)) / self._game.num_players()}

    @functools.cached_property
    def _game(self) -> Any:
        return self._load({})

    def _load(self, parameters: dict[str, int]) -> Any:
        """Where players move at once, they are asked in turn, and none is shown another's move."""
        pyspiel = library("pyspiel", "openspiel")
        require_game(self.game.partition("(")[0], pyspiel.registered_names(), "OpenSpiel")
        try:
            written = pyspiel.game_parameters_from_string(self.game)
            game = pyspiel.load_game(written.pop("name"), written | parameters)
        except (pyspiel.SpielError, IndexError, ValueError) as error:
            raise ArenaError(f"arena.recipe.game: OpenSpiel cannot load {self.game}: {error}") from None
        at_once = game.get_type().dynamics == pyspiel.GameType.Dynamics.SIMULTANEOUS
        return pyspiel.convert_to_turn_based(game) if at_once else game

    def _check_measurable(self) -> None:
        key, kind = "arena.recipe.exploitability", self._game.get_type()
        if not kind.provides_information_state_string or kind.chance_mode == kind.ChanceMode.SAMPLED_STOCHASTIC:
            raise ArenaError(f"{key}: {self.game} does not list its information states or its chance outcomes.")
        if any(role.conversation or role.endpoint for role in self.settings.roles.values()):
            raise ArenaError(
                f"{key} asks about each state by itself, so no role may have a conversation or an endpoint."
            )
        waiting, seen = [self._game.new_initial_state()], 0
        while waiting:
            state = waiting.pop()
            waiting += [state.child(action) for action in state.legal_actions()]
            seen += 1
            if seen + len(waiting) > MAX_STATES:
                raise ArenaError(f"{key}: {self.game} has more states than the limit of {MAX_STATES:,}.")
