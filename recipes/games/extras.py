"""What the libraries of games have in common."""

import difflib
import importlib
from collections.abc import Collection
from typing import Any

from verl_arena import ArenaError


def library(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ArenaError(f"This recipe needs {module} ({error}). Run: pip install 'verl-arena[{extra}]'") from None


def require_game(name: str, known: Collection[str], library_name: str) -> None:
    """Refuse a game that the library does not have, and offer the nearest names."""
    if name not in known:
        near = ", ".join(difflib.get_close_matches(name, known)) or "none"
        raise ArenaError(f"arena.recipe.game: {library_name} has no {name!r}. Similar names: {near}.")


def seat(player: int) -> str:
    return f"player{player}"
