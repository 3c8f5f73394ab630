"""KEY=VALUE arguments, read by Hydra's own parser."""

from collections.abc import Iterable
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from verl_arena.errors import ArenaError


def overridden_keys(items: Iterable[str]) -> set[str]:
    """Return the keys and the config groups that these overrides set."""
    return {_parse(item).key_or_group for item in items}


def given_keys(config: DictConfig) -> set[str]:
    """Return the keys on the command line. A run's saved config has none."""
    items = OmegaConf.select(config, "hydra.overrides.task")
    # Unresolved, since a value may name a variable that is not set.
    written: Any = OmegaConf.to_container(items) if items else []
    return overridden_keys(written)


def apply_override(config: DictConfig, item: str, where: str) -> None:
    """Change a composed config. As in Hydra, only an override with a leading `+` may add a key."""
    override = _parse(item)
    if override.is_sweep_override():
        raise _unreadable(item)
    key = override.key_or_group
    try:
        if override.is_delete():
            section, _, name = key.rpartition(".")
            with open_dict(config):
                del OmegaConf.select(config, section, default={})[name]
        else:
            adds = override.is_add() or override.is_force_add()
            OmegaConf.update(config, key, override.value(), force_add=adds)
    except (OmegaConfBaseException, LookupError, TypeError):
        raise ArenaError(f"{item}: {where} has no such key.") from None


def _parse(item: str) -> Override:
    try:
        return OverridesParser.create().parse_override(item)
    except HydraException:
        raise _unreadable(item) from None


def _unreadable(item: str) -> ArenaError:
    key, equals, value = item.partition("=")
    if not equals:
        return ArenaError(f"Cannot read the override {item!r}. Write KEY=VALUE.")
    return ArenaError(f"Cannot read {item!r} as one value. Put it in quotes, as in \"{key}='{value}'\".")
