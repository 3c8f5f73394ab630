"""SCOPE (Kwan et al., arXiv 2605.31433): a challenger writes tasks from documents, and a solver learns to do them."""

from verl_arena.recipes.scope.given import GivenTasks
from verl_arena.recipes.scope.recipe import Scope

__all__ = ["GivenTasks", "Scope"]
