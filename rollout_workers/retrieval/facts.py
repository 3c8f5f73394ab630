"""A generated corpus about made-up towns, for the demo."""

import itertools
import random

from verl_arena.rollout_workers.retrieval.passages import Passage

_STARTS, _ENDS = ("Bram", "Dun", "Fen", "Hol", "Kel", "Mar", "Thorn", "Wex"), ("borth", "lowe", "mere", "stow", "wyke")
_GOODS = ("cheese", "glass", "honey", "paper", "rope", "salt", "silk", "tea")
_SIGHTS = ("bridge", "castle", "lighthouse", "market", "mill", "tower")


def fact_passages() -> list[Passage]:
    """The same on every call."""
    rng = random.Random(0)
    passages = []
    for town in map("".join, itertools.product(_STARTS, _ENDS)):
        text = (
            f"{town} is a town that makes {rng.choice(_GOODS)}. It was founded in {rng.randrange(1200, 1900)}. "
            f"It has an old {rng.choice(_SIGHTS)}."
        )
        passages.append(Passage(town.lower(), town, text, town))
    return passages
