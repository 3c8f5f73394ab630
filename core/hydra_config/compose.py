"""Getting verl's config: composed as `python -m verl.trainer.main_ppo` would, or as a run saved it."""

import functools
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from yaml import YAMLError

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.environment import seal
from verl_arena.hydra_config.migration import migrate
from verl_arena.hydra_config.moved_keys import follow_moved_keys
from verl_arena.hydra_config.overrides import apply_override
from verl_arena.hydra_config.register import register_with_hydra
from verl_arena.storage.run_folder import RunFolder


def compose(overrides: Sequence[str], config_dir: str | Path | None = None) -> DictConfig:
    """The config that training would start from."""
    register_with_hydra()
    verl: Any = importlib.util.find_spec("verl")
    verls_configs = Path(verl.origin).parent / "trainer/config"
    try:
        with hydra.initialize_config_dir(str(verls_configs), version_base=None):
            if config_dir:
                loader: Any = GlobalHydra.instance().config_loader()
                loader.get_search_path().prepend(
                    "command-line", f"file://{Path(config_dir).expanduser().absolute()}", "schema"
                )
                loader.repository.initialize_sources(loader.get_search_path())
            config = hydra.compose("ppo_trainer", list(overrides), return_hydra_config=True)
    except (HydraException, YAMLError) as error:
        # Hydra wraps OmegaConf's errors in one that has no text.
        raise ArenaError(str(error) or str(error.__cause__)) from None
    if "arena" in config:
        follow_moved_keys(config)
        seal(config)
    return config


def compose_recipe(overrides: Sequence[str], config_dir: Path | None = None) -> DictConfig:
    """The same, from overrides that must name a recipe."""
    config = compose(overrides, config_dir)
    if "arena" not in config:
        raise ArenaError("Name a recipe, as in +recipe=agon.")
    return config


@functools.cache
def verls_defaults() -> DictConfig:
    """Also while a Hydra application runs, which Hydra allows only one of at a time."""
    running = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        return compose([])
    finally:
        GlobalHydra.instance().hydra = running


def saved_config(run: RunFolder, overrides: Sequence[str] = (), at_step: int | None = None) -> DictConfig:
    """Return a run's resolved config in today's form, whichever release saved it. By default it is the latest."""
    if not run.config.is_file():
        raise ArenaError(f"{run.path} is not a run folder: it has no {run.config.name}.")
    config: Any = OmegaConf.load(run.config if at_step is None else run.config_at(at_step))
    migrate(config, run)
    OmegaConf.set_struct(config, True)
    for item in overrides:
        apply_override(config, item, str(run.config))
    if overrides:
        register_with_hydra()
        follow_moved_keys(config)
        seal(config)
    return config
