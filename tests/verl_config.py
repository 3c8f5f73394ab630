"""Every key that the installed verl knows: those of its YAML files, and the fields of the dataclasses behind them."""

import dataclasses
import functools

from hydra.utils import get_class
from omegaconf import OmegaConf

from verl_arena.hydra_config.compose import compose


def plain(*overrides):
    config = OmegaConf.to_container(compose(overrides))
    del config["hydra"]
    return config


def leaves(node, prefix=""):
    for name, value in node.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{name}.")
        elif name != "_target_":
            yield f"{prefix}{name}"


def _fields(node, prefix=""):
    if "_target_" in node:
        names = (field.name for field in dataclasses.fields(get_class(node["_target_"])))
        yield from (f"{prefix}{name}" for name in names if name not in node)
    for name, value in node.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{name}.")


@functools.cache
def verls_keys():
    return frozenset((*leaves(plain()), *_fields(plain())))
