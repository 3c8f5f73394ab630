"""A config's values as plain dicts."""

from collections.abc import Iterable
from typing import Any

from omegaconf import DictConfig, OmegaConf


def resolved(config: DictConfig, sections: Iterable[str]) -> dict[str, Any]:
    """Return these sections, with their interpolations resolved."""
    return {section: OmegaConf.to_container(config[section], resolve=True) for section in sections}


def flatten(nested: Any, prefix: str = "") -> dict[str, Any]:
    """Return the values in nested dicts by dotted key. An empty dict counts as a value."""
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        key = f"{prefix}{name}"
        flat |= flatten(value, f"{key}.") if isinstance(value, dict) and value else {key: value}
    return flat
