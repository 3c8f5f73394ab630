"""KEY=VALUE arguments, read by Hydra's own parser."""

from collections.abc import Iterable

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, OverrideType
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from verl_arena.errors import ArenaError


def overridden_keys(items: Iterable[str]) -> set[str]:
    return {_parse(item).key_or_group for item in items}


def apply_override(config: DictConfig, item: str, where: str) -> None:
    """Change a composed config. As in Hydra, only an override with a leading `+` may add a key."""
    override = _parse(item)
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
        override = OverridesParser.create().parse_override(item)
    except HydraException:
        return _parse_as_yaml(item)
    return _parse_as_yaml(item) if override.is_sweep_override() else override


def _parse_as_yaml(item: str) -> Override:
    """Release 0.1.0 took a value with commas, brackets or accents without Hydra's quotes."""
    key, equals, text = item.partition("=")
    if not equals:
        raise ArenaError(f"Cannot read the override {item!r}. Write KEY=VALUE.")
    try:
        parsed = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))
    except (YAMLError, OmegaConfBaseException):
        raise ArenaError(f"Cannot read the value of {item!r}. Put it in quotes, as in \"{key}='...'\".") from None
    assert isinstance(parsed, dict)
    kind = OverrideType.FORCE_ADD if key.startswith("+") else OverrideType.CHANGE
    return Override(kind, key.lstrip("+"), value_type=None, _value=parsed["value"])
