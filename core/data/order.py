"""Which problems a training step gets."""

import random
from collections.abc import Sequence

from verl_arena.types.problem import Problem
from verl_arena.utils.seeds import derive_seed


def batch_at(problems: Sequence[Problem], size: int, step: int, seed: int | None) -> list[Problem]:
    """The batch of a step, counted from 1. Each epoch is shuffled unless the seed is None, and drops its remainder.

    The order is a function of the step alone, so a resumed run needs no loader state to see the same rows.
    """
    epoch, position = divmod(step - 1, len(problems) // size)
    order = list(range(len(problems)))
    if seed is not None:
        random.Random(derive_seed(seed, "order", epoch)).shuffle(order)
    return [problems[index] for index in order[position * size : (position + 1) * size]]


def fingerprint(problems: Sequence[Problem]) -> str:
    """Equal for the same problems in the same order."""
    return f"{derive_seed(*(problem.id for problem in problems)):016x}"
