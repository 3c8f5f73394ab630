"""Games from OpenSpiel and TextArena."""

from verl_arena.recipes.games.kuhn import Kuhn
from verl_arena.recipes.games.openspiel import OpenSpiel
from verl_arena.recipes.games.text_arena import TextArena

__all__ = ["Kuhn", "OpenSpiel", "TextArena"]
