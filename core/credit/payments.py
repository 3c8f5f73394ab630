"""Rewards that a workflow has set itself, with `turn.pay`, before any credit rule."""

from collections import Counter, defaultdict

from verl_arena.types.episode import Episode
from verl_arena.types.turn import Turn

UNSCORED = "/unscored"
"""Ends the group of a paid turn whose team has no score. Beside turns that have one, it would look like a failure."""


class Payments:
    def __init__(self, episode: Episode) -> None:
        self._episode = episode
        self._paid = {turn: _parts(turn) for turn in episode.turns if turn.reward is not None}

    def set_aside(self) -> None:
        for turn in self._paid:
            turn.reward, turn.parts = None, {}

    def add_back(self) -> None:
        """Add the payments to what the rule gave. Each turn gets all that was paid to its seat."""
        by_seat = defaultdict[str, Counter[str]](Counter)
        for turn, parts in self._paid.items():
            by_seat[turn.seat].update(parts)
        for turn in self._episode.turns:
            if turn.seat not in by_seat:
                continue
            if turn.reward is None:
                turn.group += UNSCORED
            total = Counter(turn.parts)
            total.update(by_seat[turn.seat])
            turn.pay(**total)

    def count_replaced(self) -> int:
        """After a rule that was shown them."""
        return sum(not parts.items() <= _parts(turn).items() for turn, parts in self._paid.items())


def _parts(turn: Turn) -> dict[str, float]:
    return dict(turn.parts) or ({} if turn.reward is None else {"workflow": turn.reward})
