"""Made-up towns, for SCOPE's demo: its corpus is about them, and so are these problems."""

import itertools
import random
from typing import NamedTuple

from verl_arena.types.problem import Problem

_STARTS, _ENDS = ("Bram", "Dun", "Fen", "Hol", "Kel", "Mar", "Thorn", "Wex"), ("borth", "lowe", "mere", "stow", "wyke")
_GOODS = ("cheese", "glass", "honey", "paper", "rope", "salt", "silk", "tea")
_SIGHTS = ("bridge", "castle", "lighthouse", "market", "mill", "tower")


class Town(NamedTuple):
    name: str
    good: str
    year: int
    sight: str


def towns() -> list[Town]:
    """The same on every call."""
    rng = random.Random(0)
    names = map("".join, itertools.product(_STARTS, _ENDS))
    return [Town(name, rng.choice(_GOODS), rng.randrange(1200, 1900), rng.choice(_SIGHTS)) for name in names]


def town_problems(split: str) -> list[Problem]:
    """`train` has tasks with rubrics, and `test` has questions with short answers."""
    return [problem for town in towns() for problem in (_tasks if split == "train" else _questions)(town)]


def _tasks(town: Town) -> list[Problem]:
    rubric = [f"{town.name} makes {town.good}", f"it was founded in {town.year}", f"it has a {town.sight}"]
    return [Problem(f"What is known about {town.name}?", rubric, source="rubric")]


def _questions(town: Town) -> list[Problem]:
    return [
        Problem(f"What does {town.name} make?", town.good, source="qa"),
        Problem(f"When was {town.name} founded?", str(town.year), source="qa"),
    ]
