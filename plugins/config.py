"""Getting verl's config, and reading our settings out of it. Nothing here imports verl itself."""

import functools
import importlib.util
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from verl_arena.errors import ArenaError
from verl_arena.loading import load_module
from verl_arena.run_folder import RunFolder
from verl_arena.schedule import Schedule
from verl_arena.settings import PolicySettings, Settings


def compose(overrides: Sequence[str], config_dir: Path | None = None) -> DictConfig:
    """The config that `python -m verl.trainer.main_ppo` would start from."""
    import hydra
    from hydra.core.global_hydra import GlobalHydra
    from hydra.errors import HydraException
    from yaml import YAMLError

    importlib.import_module("verl_arena.plugins.entry")
    verl: Any = importlib.util.find_spec("verl")
    try:
        with hydra.initialize_config_dir(str(Path(verl.origin).parent / "trainer/config"), version_base=None):
            if config_dir:
                loader: Any = GlobalHydra.instance().config_loader()
                loader.get_search_path().prepend("command-line", f"file://{config_dir.absolute()}", "schema")
                loader.repository.initialize_sources(loader.get_search_path())
            return hydra.compose("ppo_trainer", list(overrides), return_hydra_config=True)
    except (HydraException, YAMLError) as error:
        raise ArenaError(str(error)) from None


@functools.cache
def verls_defaults() -> DictConfig:
    """Also while a Hydra application runs, which Hydra allows only one of at a time."""
    from hydra.core.global_hydra import GlobalHydra

    running = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        return compose([])
    finally:
        GlobalHydra.instance().hydra = running


def saved_config(run: RunFolder, overrides: Sequence[str] = ()) -> DictConfig:
    """A run's resolved config. As in Hydra, an override may add a key only with a leading `+`."""
    if not run.config.is_file():
        raise ArenaError(f"{run.path} is not a run folder: it has no {run.config.name}.")
    config: Any = OmegaConf.load(run.config)
    OmegaConf.set_struct(config, True)
    for item in overrides:
        try:
            if item.startswith("+"):
                with open_dict(config):
                    config.merge_with_dotlist([item.lstrip("+")])
            else:
                config.merge_with_dotlist([item])
        except OmegaConfBaseException:
            raise ArenaError(f"{item}: {run.config} has no such key.") from None
    return config


def settings_of(config: DictConfig) -> Settings:
    sections: Any = {key: OmegaConf.to_container(config[key], resolve=True) for key in Settings.SECTIONS}
    return Settings.from_config(sections)


def schedule_of(config: DictConfig, policy: PolicySettings, total: int) -> Schedule:
    optim = config.actor_rollout_ref.actor.optim
    return Schedule(
        kind=policy.schedule or optim.lr_scheduler_type,
        peak=optim.lr if policy.lr is None else policy.lr,
        total=total,
        warmup=optim.lr_warmup_steps if optim.lr_warmup_steps > 0 else int(optim.lr_warmup_steps_ratio * total),
        min_ratio=optim.min_lr_ratio or 0.0,
        cycles=optim.num_cycles,
        offset=0 if optim.zero_indexed_step else 1,
    )


def import_user_files(settings: Settings) -> None:
    """Run the user's files in this process, so that what they register with verl is found here."""
    arena = settings.arena
    for path in arena.imports:
        load_module(path, "arena.imports")
    specs = {f"arena.{key}": getattr(arena, key) for key in ("workflow", "credit", "recipe")}
    for key, spec in (specs | {"reward.custom_reward_function": settings.custom_reward}).items():
        if spec.get("path"):
            load_module(spec["path"], f"{key}.path")


def make_paths_absolute(config: DictConfig) -> None:
    """Ray's processes may run in another folder. A user's file is looked for here, then beside their recipe."""
    trainer, choices = config.trainer, config.hydra.runtime.choices
    trainer.experiment_name = trainer.experiment_name or f"{choices.get('recipe')}-{choices.get('scale')}"
    trainer.default_local_dir = str(Path(trainer.default_local_dir).expanduser().resolve())
    if index := config.arena.recipe.get("index"):
        config.arena.recipe.index = os.path.abspath(os.path.expanduser(index))
    folders = [Path.cwd()]
    for source in config.hydra.runtime.config_sources:
        if source.provider == "command-line":
            folders += [Path(source.path), Path(source.path) / "recipe"]
    for node, key in path_entries(config):
        if isinstance(node[key], str) and "://" not in node[key]:
            candidates = (folder / os.path.expanduser(node[key]) for folder in folders)
            node[key] = next((os.path.abspath(path) for path in candidates if path.exists()), node[key])


def path_entries(config: DictConfig) -> Iterator[tuple[Any, Any]]:
    arena, model = config.arena, config.actor_rollout_ref.model
    holders = [arena.workflow, arena.credit, arena.recipe, config.reward.custom_reward_function, model]
    steps = (step for step in (arena.credit.get("split"), arena.credit.get("blame")) if isinstance(step, DictConfig))
    judges = [judge for step in steps for judge in step.values()]
    for node in (*holders, *judges, *arena.reward.by_source.values(), *arena.policies.values()):
        if isinstance(node, DictConfig):
            yield from ((node, key) for key in ("path", "adapter", "tokenizer_path", "corpus") if key in node)
    for node, key in ((config.data, "train_files"), (config.data, "val_files"), (arena, "imports")):
        many = OmegaConf.is_list(node[key])
        yield from ((node[key], index) for index in range(len(node[key]))) if many else [(node, key)]
