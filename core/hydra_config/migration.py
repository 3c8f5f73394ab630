"""Runs that an earlier release began: their saved configs open, and they resume under the defaults of their start."""

from typing import Any

from omegaconf import DictConfig, OmegaConf

from verl_arena.hydra_config.overrides import given_keys
from verl_arena.storage.run_folder import RunFolder

_BLAME = "arena.credit.blame"
_HELD = "arena.recipe.challenger.held_to_searches"
_WEIGHTS = "algorithm.rollout_correction.rollout_is"

CHANGED_DEFAULTS: dict[str, Any] = {
    "arena.files": None,
    "arena.credit.group_by": None,
    "arena.credit.std_floor": None,
    f"{_BLAME}.judge": None,
    f"{_BLAME}.repair_judge": None,
    "arena.game.overlong": None,
    "arena.recipe.gates": True,
    _HELD: True,
    _WEIGHTS: None,
}
"""Today's default of each key that once had another. `migrate` writes the earlier one."""


def migrate(saved: DictConfig, run: RunFolder) -> None:
    """Write into a saved config, in place, what the release that saved it took for granted."""
    arena = saved.arena
    # This key came with today's defaults, and every config since has it.
    if "episode_timeout" in arena:
        return
    arena.files = arena.get("files") or _undeclared_files(arena, run)
    if _was_game(arena, run):
        arena.game = {"overlong": 0, **(arena.get("game") or {})}
    else:
        arena.credit.group_by = "turn"
    if arena.credit.get("name") == "doubly_robust":
        arena.credit.std_floor = 0
    if _blames(arena):
        by_rollouts = {"judge": {"rollouts": 4}, "repair_judge": {"rollouts": 4}}
        arena.credit.blame = {**by_rollouts, **(arena.credit.get("blame") or {})}
    if {"challenger", "solver", "pool"} <= set(arena.recipe):
        OmegaConf.update(saved, _HELD, False, force_add=True)
    if arena.get("off_policy_steps") and not OmegaConf.select(saved, _WEIGHTS):
        OmegaConf.update(saved, _WEIGHTS, "token", force_add=True)


def keep_saved_values(config: DictConfig, saved: DictConfig) -> list[str]:
    """Give a resuming run its saved values, where only a new default would change them.

    Returns a `KEY=VALUE` for each value that was kept.
    """
    if any(saved.arena[part].name != config.arena[part].name for part in ("workflow", "recipe")):
        # This is another recipe in the same folder.
        return []
    given = given_keys(config)
    kept = []
    for key, default in (CHANGED_DEFAULTS | _stand_in_judges(config)).items():
        before, now = (OmegaConf.select(source, key, default=default) for source in (saved, config))
        applies = _blames(config.arena) or not key.startswith(_BLAME)
        if applies and key not in given and now == default != before:
            OmegaConf.update(config, key, before, force_add=True)
            kept.append(f"{key}={before}")
    return kept


def _stand_in_judges(config: DictConfig) -> dict[str, Any]:
    """Return the functions that a recipe puts in the place of the frozen base, by key. Earlier releases had none."""
    judges = {key: OmegaConf.select(config, key) for key in (f"{_BLAME}.judge", f"{_BLAME}.repair_judge")}
    return {
        f"{key}.name": judge.name
        for key, judge in judges.items()
        if isinstance(judge, DictConfig) and OmegaConf.is_interpolation(judge, "name")
    }


def _blames(arena: DictConfig) -> bool:
    return arena.credit.get("blame") is not None or arena.credit.get("name") == "first_error"


def _was_game(arena: DictConfig, run: RunFolder) -> bool:
    """A workflow's annotation can make it a game too, which shows only in what the run has logged."""
    return arena.get("game") is not None or any("train/payoff" in row for row in run.read_metrics())


def _undeclared_files(arena: DictConfig, run: RunFolder) -> dict[str, list[str]] | None:
    """Return a declaration of the files that were once found by their names alone, or None if the run has none."""
    inputs = [
        f"arena.{owner}.{option}"
        for owner in ("workflow", "credit", "recipe")
        for option in ("adapter", "corpus", "tokenizer_path")
        if option in arena[owner]
    ]
    files = {
        "inputs": inputs,
        "outputs": ["arena.recipe.index"] if "index" in arena.recipe else [],
        "step_folders": ["pools"] if (run.path / "pools").is_dir() else [],
    }
    return files if any(files.values()) else None
