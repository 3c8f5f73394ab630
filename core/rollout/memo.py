"""What an episode and its replays have made already, and what that has cost."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

from verl_arena.errors import ArenaError

T = TypeVar("T")


class OverBudget(ArenaError):
    pass


class Memo:
    def __init__(self) -> None:
        self.cost: Counter[str] = Counter(generations=0, tokens=0, gradings=0)
        self._made: dict[Hashable, asyncio.Future[Any]] = {}
        self._budget: int | None = None
        self._spent = 0
        self._is_abandoned = False

    def fork(self) -> "Memo":
        """One that knows all that this one has made, and has cost nothing yet."""
        other = Memo()
        other._made = {key: made for key, made in self._made.items() if made.done() and not made.cancelled()}
        return other

    async def once(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        if self._is_abandoned:
            raise asyncio.CancelledError
        if key not in self._made:
            self._made[key] = asyncio.ensure_future(make())
        # Shielded: one caller giving up must not cancel the result for the others.
        return await asyncio.shield(self._made[key])

    async def find(self, key: Hashable) -> Any:
        """None if it has not been made."""
        return await asyncio.shield(self._made[key]) if key in self._made else None

    def keep(self, key: Hashable, value: Any) -> None:
        """Unless the key has one."""
        if key not in self._made:
            self._made[key] = asyncio.get_running_loop().create_future()
            self._made[key].set_result(value)

    def abandon(self) -> None:
        """Stop whatever is still being made. A task that a workflow left behind is cancelled when it asks."""
        self._is_abandoned = True
        for future in self._made.values():
            future.cancel()

    def limit_generations(self, budget: int) -> None:
        """From now on."""
        self._budget, self._spent = budget, 0

    def begin_generation(self) -> None:
        self._spent += 1
        if self._budget is not None and self._spent > self._budget:
            raise OverBudget(
                f"The credit of one episode needs more than arena.credit.max_generations={self._budget} generations. "
                "Raise that, or ask for fewer replays."
            )
