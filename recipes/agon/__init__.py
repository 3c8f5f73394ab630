"""Agon (Beliaev, arXiv 2607.07690): two policies take turns to draft, and to challenge each other's drafts."""

from verl_arena.recipes.agon.recipe import Agon
from verl_arena.recipes.agon.solo import Solo
from verl_arena.recipes.agon.summary import summarize

__all__ = ["Agon", "Solo", "summarize"]
