"""Judges for the recipe `shapley`. The rules themselves are in `verl_arena.credit`."""

from verl_arena.recipes.shapley.judges import has_wrong_answer, is_repair

__all__ = ["has_wrong_answer", "is_repair"]
