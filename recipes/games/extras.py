"""What the libraries of games have in common."""

import importlib
from typing import Any

from verl_arena import ArenaError


def library(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ArenaError(f"This recipe needs {module} ({error}). Run: pip install 'verl-arena[{extra}]'") from None


def seat(player: int) -> str:
    return f"player{player}"
