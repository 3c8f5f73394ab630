"""What release 0.1.0 did for every recipe, and what a recipe written for it therefore does not ask for."""

from pathlib import Path

from verl_arena.settings.arena import FileSettings
from verl_arena.storage.run_folder import RunFolder

UNDECLARED_FILES = FileSettings(
    inputs=tuple(
        f"arena.{owner}.{option}"
        for owner in ("workflow", "credit", "recipe")
        for option in ("adapter", "corpus", "tokenizer_path")
    ),
    outputs=("arena.recipe.index",),
    step_folders=("pools",),
)
"""Stands for `arena.files` where that is null."""


class StageFolder(RunFolder):
    """The run folder as a recipe gets it."""

    @property
    def pools(self) -> Path:
        return self.path / "pools"
