"""Kuhn poker, in words that a small model can tell apart."""

from dataclasses import dataclass
from typing import Any

from verl_arena import ArenaError
from verl_arena.recipes.games.openspiel import OpenSpiel

CARDS = ("Jack", "Queen", "King")
SITUATIONS = {
    "": "You act first.",
    "p": "They checked.",
    "b": "They bet.",
    "pb": "You checked, they bet.",
}
"""By the moves so far, as OpenSpiel writes them."""


@dataclass
class Kuhn(OpenSpiel):
    game: str = "kuhn_poker"
    exploitability: bool = True

    def view(self, state: Any) -> str:
        known = state.information_state_string()
        return f"{SITUATIONS[known[1:]]} Your card: {CARDS[int(known[0])]}"

    def moves(self, state: Any) -> dict[str, int]:
        faces_bet = state.information_state_string().endswith("b")
        return {"fold": 0, "call": 1} if faces_bet else {"check": 0, "bet": 1}

    def check(self) -> None:
        if self.game != "kuhn_poker":
            raise ArenaError(f"arena.recipe.game: for {self.game}, use +recipe=openspiel.")
        super().check()
