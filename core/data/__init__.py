"""Problems from files, the Hugging Face hub and presets."""

from verl_arena.data.read import read_problems
from verl_arena.data.split import hold_out
from verl_arena.settings.arena import Columns

__all__ = ["Columns", "hold_out", "read_problems"]
