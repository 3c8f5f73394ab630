"""The problems that verl's `data` keys describe."""

from typing import Any

from omegaconf import DictConfig

from verl_arena.data import hold_out, read_problems
from verl_arena.data.selection import at_most, first_of_each_file
from verl_arena.errors import ArenaError
from verl_arena.hydra_config.overrides import given_keys
from verl_arena.settings.run import Settings
from verl_arena.types.problem import Problem
from verl_arena.utils.notices import notice

_DEALS, _VAL_DEALS = 1024, 100


def shuffle_seed(config: DictConfig, settings: Settings) -> int | None:
    """None keeps the data's own order."""
    return _data_seed(config, settings) if config.data.shuffle else None


def read_splits(config: DictConfig, settings: Settings, training: bool = True) -> tuple[list[Problem], list[Problem]]:
    """The training and the validation problems. Without `training`, the first are read only to split off the second."""
    data, own = config.data, settings.arena.data
    val_files = data.val_files
    if val_files is None and str(data.train_files).startswith("preset:") and own.held_out is None:
        val_files = data.train_files.removesuffix("/train") + "/test"

    train: list[Problem] = []
    if training or not val_files:
        if not data.train_files:
            raise ArenaError("data.train_files is not set. Name a file of problems, a hub data set or a preset.")
        train = read_problems(_specs(data.train_files), own.columns, settings.needs_golds)

    val: list[Problem] = []
    count = min(300, len(train) // 10) if own.held_out is None else own.held_out
    if val_files:
        val = read_problems(_specs(val_files), own.columns, settings.needs_golds)
    elif count:
        train, val = hold_out(train, count, _data_seed(config, settings))

    train = at_most(train, data.train_max_samples, shuffle_seed(config, settings))
    kept = first_of_each_file(val, _most_to_validate(config))
    is_users = not str(val_files).startswith("preset:")
    if len(kept) < len(val) and is_users and "data.val_max_samples" not in given_keys(config):
        notice(f"validation uses the first {len(kept)} of {len(val)} problems. data.val_max_samples=-1 uses all.")
    return train, kept


def deals(config: DictConfig, settings: Settings) -> tuple[list[Problem], list[Problem]]:
    """For a game without data. They are names alone: what is dealt comes from `team.rng`, anew in each step."""
    held_out = settings.arena.data.held_out
    train = [Problem("", id=f"deal-{n}", source="game") for n in range(max(_DEALS, config.data.train_batch_size))]
    val = validation_deals(_VAL_DEALS if held_out is None else held_out)
    return train, at_most(val, _most_to_validate(config), None)


def validation_deals(count: int) -> list[Problem]:
    return [Problem("", id=f"val-{n}", source="game") for n in range(count)]


def _most_to_validate(config: DictConfig) -> int:
    """A number of held-out problems on the command line wins over the limit that a scale sets."""
    given = given_keys(config)
    is_lifted = "arena.data.held_out" in given and "data.val_max_samples" not in given and not config.data.val_files
    return -1 if is_lifted else config.data.val_max_samples


def _data_seed(config: DictConfig, settings: Settings) -> int:
    return settings.arena.seed if config.data.seed is None else config.data.seed


def _specs(files: Any) -> list[str]:
    return [files] if isinstance(files, str) else list(files)
