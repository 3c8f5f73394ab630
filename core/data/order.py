"""Which problems a training step gets."""

import functools
import random
from collections.abc import Sequence

from verl_arena.types.problem import Problem
from verl_arena.utils.seeds import derive_seed


def batch_at(problems: Sequence[Problem], size: int, step: int, seed: int | None) -> list[Problem]:
    """Return the batch of `size` problems for a training step, counted from 1.

    Each epoch is shuffled unless `seed` is None, and its incomplete last batch is dropped. The batch depends only on
    the arguments, so a resumed run sees the same rows without saving any data loader state.
    """
    epoch, position = divmod(step - 1, len(problems) // size)
    order = _order(len(problems), epoch, seed)
    return [problems[index] for index in order[position * size : (position + 1) * size]]


def drawn_until(problems: int, size: int, step: int) -> int:
    """Return where in a `Deck` the batches of `batch_at` have got to after a step."""
    epoch, position = divmod(step, max(1, problems // size))
    return epoch * problems + position * size


class Deck:
    """One step's draws from the same epochs, laid end to end, for steps that take any number of problems."""

    def __init__(self, problems: Sequence[Problem], position: int, seed: int | None) -> None:
        self.position = position
        self._problems = problems
        self._order_in = functools.cache(lambda epoch: _order(len(problems), epoch, seed))
        self._taken: set[int] = set()

    def take(self, count: int) -> list[Problem]:
        """Return fewer if the step has had all others. A problem that came twice would get the same seeds."""
        taken: list[Problem] = []
        while len(taken) < count and len(self._taken) < len(self._problems):
            epoch, place = divmod(self.position, len(self._problems))
            index = self._order_in(epoch)[place]
            self.position += 1
            if index not in self._taken:
                self._taken.add(index)
                taken.append(self._problems[index])
        return taken


def fingerprint(problems: Sequence[Problem]) -> str:
    """Equal for the same problems in the same order."""
    return f"{derive_seed(*(problem.id for problem in problems)):016x}"


def _order(problems: int, epoch: int, seed: int | None) -> list[int]:
    order = list(range(problems))
    if seed is not None:
        random.Random(derive_seed(seed, "order", epoch)).shuffle(order)
    return order
