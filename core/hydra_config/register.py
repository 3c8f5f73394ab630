"""Teaching Hydra where our configs are, and the resolvers that they use. Every process that imports verl runs it."""

import functools
import sys
from typing import Any

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, Node, OmegaConf


class ArenaSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        # Hydra puts --config-dir just before the first provider of this name, so a user's files win over ours.
        search_path.append("schema", "pkg://verl_arena.configs")


@functools.cache
def register_with_hydra() -> None:
    Plugins.instance().register(ArenaSearchPath)
    OmegaConf.register_new_resolver("arena.gpus", _gpu_count)
    OmegaConf.register_new_resolver("arena.hardware", lambda: "gpu" if _gpu_count() else "cpu")
    OmegaConf.register_new_resolver("arena.scale", lambda hardware: "demo" if hardware == "cpu" else "paper")
    OmegaConf.register_new_resolver("arena.needs_critic", lambda estimator: estimator == "gae")
    OmegaConf.register_new_resolver("arena.if", lambda condition, value: value if condition else None)
    OmegaConf.register_new_resolver("arena.for_bare_judge", _for_bare_judge)
    OmegaConf.register_new_resolver("arena.missed_sweep", _missed_sweep)
    OmegaConf.register_new_resolver("arena.env", _marker_for)
    # A forward pass must have room for the longest turn.
    OmegaConf.register_new_resolver("arena.pass_tokens", lambda wanted, *lengths: max(wanted, sum(lengths)))


def _marker_for(name: str, *default: Any, _node_: Node) -> Any:
    from verl_arena.hydra_config.environment import marker_for

    return marker_for(name, default, str(_node_._key()))


def _for_bare_judge(function: str, *, _parent_: DictConfig, _root_: DictConfig) -> str | None:
    """Return the function if its judge would else be the role `judge`, with no model or prompt of its own."""
    is_bare = _parent_.role == "judge" and not _parent_.get("prompt") and _root_.arena.roles.judge == {"judge": True}
    return function if is_bare else None


def _gpu_count() -> int:
    import torch

    return torch.cuda.device_count()


def _missed_sweep() -> str:
    """Hydra itself resolves its own section only in a sweep's job. `--cfg hydra --resolve` does too."""
    if HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN:
        sys.exit("verl-arena: to sweep over recipes, add +arena=base, as in: -m +arena=base +recipe=agon,grpo")
    return "0"
