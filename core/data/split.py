"""Holding problems out of training."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Sequence

from verl_arena.errors import ArenaError
from verl_arena.types.problem import Problem


def text_key(text: str) -> str:
    """Equal for texts that differ only in spacing, letter case or how accents are encoded."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def hold_out(problems: Sequence[Problem], count: int, seed: int) -> tuple[list[Problem], list[Problem]]:
    """Split into (train, held out), each in its original order.

    Copies of a text stay together, so the last text drawn may take the held-out side over `count`.
    """
    keys = [text_key(problem.text) for problem in problems]
    copies = Counter(keys)
    held: set[str] = set()
    size = 0
    # Ranking by hash gives the same split for any row order and any Python version.
    for key in sorted(copies, key=lambda key: digest(f"{seed} {key}")):
        if size >= count:
            break
        held.add(key)
        size += copies[key]
    if count < 0 or len(held) == len(copies):
        raise ArenaError(
            f"Cannot hold out {count} of {len(problems)} problems ({len(copies)} distinct) and train on the rest. "
            "Change arena.data.held_out, or name a file in data.val_files."
        )
    return (
        [problem for problem, key in zip(problems, keys, strict=True) if key not in held],
        [problem for problem, key in zip(problems, keys, strict=True) if key in held],
    )
