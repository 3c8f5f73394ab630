"""Every key of verl's config is honoured, harmless or refused. A test walks the config, so a new key must be added."""

from collections.abc import Iterator
from typing import Literal

from omegaconf import DictConfig, OmegaConf

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.compose import verls_defaults
from verl_arena.hydra_config.plain import flatten
from verl_arena.plugins.launch.keys.harmless import HARMLESS
from verl_arena.plugins.launch.keys.honoured import HONOURED
from verl_arena.plugins.launch.keys.refused import FIXED, TIED

Kind = Literal["honoured", "harmless", "refused"]
_VERLS_TRAINERS = ("sync", "colocate_async", "separate_async")
_SET_BY_US = ("reward.num_workers",)


def classify(key: str) -> tuple[Kind, str] | None:
    """A key's kind, and the entry that says so: the key itself, or else the nearest `SECTION.*` above it."""
    parts = key.split(".")
    for entry in (key, *(".".join([*parts[:depth], "*"]) for depth in range(len(parts), 0, -1))):
        if entry in FIXED or entry in TIED:
            return "refused", entry
        if entry in HONOURED:
            return "honoured", entry
        if entry in HARMLESS:
            return "harmless", entry
    return None


def refuse_keys(config: DictConfig) -> None:
    def counts(key: str) -> bool:
        return config.critic.enable or not key.startswith("critic.")

    for key, (allowed, why) in FIXED.items():
        if counts(key) and (value := OmegaConf.select(config, key)) not in allowed:
            raise ArenaError(f"{key}={value} is not supported: {why}.")
    for key, other in TIED.items():
        value, wanted = OmegaConf.select(config, key), OmegaConf.select(config, other)
        if counts(key) and value != wanted:
            raise ArenaError(f"{key}={value} is not supported: it must equal {other}={wanted}, which is what counts.")
    # Unresolved, since resolving ours imports the trainer.
    if (mode := flatten(OmegaConf.to_container(config.trainer.v1))["trainer_mode"]) in _VERLS_TRAINERS:
        raise ArenaError(f"trainer.v1.trainer_mode={mode} is not supported: verl's own trainers hold one policy.")


def notes_on_keys(config: DictConfig) -> Iterator[str]:
    """A sentence for each key that the config sets in vain."""
    defaults = flatten(OmegaConf.to_container(verls_defaults()))
    for key, value in flatten(OmegaConf.to_container(config)).items():
        is_ours = key.startswith(("arena.", "hydra.")) or key in _SET_BY_US
        if is_ours or value == {} or (key, value) in defaults.items():
            continue
        found = classify(key)
        if found is None:
            yield f"{key} is not a key that verl-arena knows, so it may have no effect"
        elif found[0] == "harmless":
            yield f"{key} has no effect: {HARMLESS[found[1]]}"
