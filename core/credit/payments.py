"""Rewards that a workflow has set itself, with `turn.pay`, before any credit rule."""

from collections import Counter

from verl_arena.types.episode import Episode
from verl_arena.types.turn import Turn


class Payments:
    def __init__(self, episode: Episode) -> None:
        self._episode = episode
        self._paid = {turn: _parts(turn) for turn in episode.turns if turn.reward is not None}

    def set_aside(self) -> None:
        for turn in self._paid:
            turn.reward, turn.parts = None, {}

    def add_back(self) -> None:
        """To what the rule gave. In a game, each of a seat's turns gets all that the seat was paid."""
        if not self._paid:
            return
        for turn in self._episode.turns:
            if turn.reward is None:
                continue
            total = Counter(turn.parts)
            for paid, parts in self._paid.items():
                if paid is turn or (turn.seat and paid.seat == turn.seat):
                    total.update(parts)
            turn.pay(**total)

    def count_replaced(self) -> int:
        """After a rule that was shown them."""
        return sum(not parts.items() <= _parts(turn).items() for turn, parts in self._paid.items())


def _parts(turn: Turn) -> dict[str, float]:
    return dict(turn.parts) or ({} if turn.reward is None else {"workflow": turn.reward})
