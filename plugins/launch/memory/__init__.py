"""The plan of a run's memory. It sets the samplers' shares and tensor parallelism, and refuses what cannot fit."""

from collections.abc import Sequence

import psutil
import torch
from omegaconf import DictConfig, OmegaConf, open_dict

from verl_arena.plugins.instance_config import INSTANCES, instance_config
from verl_arena.plugins.launch.hardware import cluster_address
from verl_arena.plugins.launch.keys.paths import ROLLOUT
from verl_arena.plugins.launch.memory.footprints import GIB, Footprint
from verl_arena.plugins.launch.memory.lines import lines_of, require_fit
from verl_arena.plugins.launch.memory.plan import Asked, PoolPlan, best_plan
from verl_arena.plugins.resources import pools_of
from verl_arena.settings.run import Settings
from verl_arena.settings.seats import ModelInstance

__all__ = ["Asked", "memory_lines", "plan_memory", "take_asked"]

SHARE, WAYS = "gpu_memory_utilization", "tensor_model_parallel_size"
_UNPLANNED = {SHARE: 0.5, WAYS: 1}


def take_asked(config: DictConfig) -> Asked:
    """Return what the config sets itself, and give the keys that it leaves to the plan a value until there is one."""
    rollout = config.actor_rollout_ref.rollout
    asked = Asked(rollout[SHARE], rollout[WAYS])
    for key, value in _UNPLANNED.items():
        if rollout[key] is None:
            rollout[key] = value
    return asked


def plan_memory(
    config: DictConfig, settings: Settings, instances: Sequence[ModelInstance], asked: Asked, elsewhere: bool
) -> list[str]:
    """Complete the config of a run on GPUs, and return the header's lines. `elsewhere`: this machine has no part."""
    card = _card_bytes(settings, elsewhere)
    host = None if elsewhere or cluster_address(config) else psutil.virtual_memory().total
    plans = _plans(config, instances, asked, card, host)
    for plan in plans:
        require_fit(plan)
        for name, share in plan.shares.items():
            _set(config, name, {SHARE: share, WAYS: plan.ways})
    return [line for plan in plans for line in lines_of(plan, named=len(plans) > 1)]


def memory_lines(config: DictConfig, instances: Sequence[ModelInstance]) -> list[str]:
    """Describe a run on CPUs, for which nothing is planned."""
    plans = _plans(config, instances, take_asked(config), card=None, host=None)
    return [line for plan in plans for line in lines_of(plan, named=len(plans) > 1)]


def _plans(
    config: DictConfig, instances: Sequence[ModelInstance], asked: Asked, card: float | None, host: float | None
) -> list[PoolPlan]:
    footprints = {instance.name: Footprint.of(instance, instance_config(config, instance)) for instance in instances}
    return [best_plan(pool, footprints, asked, card, host) for pool in pools_of(config, instances)]


def _card_bytes(settings: Settings, elsewhere: bool) -> float | None:
    """A cluster's GPUs are taken to be like this machine's, if it has any."""
    if settings.arena.gpu_memory:
        return settings.arena.gpu_memory * GIB
    cards = range(0 if elsewhere else torch.cuda.device_count())
    return min((torch.cuda.get_device_properties(card).total_memory for card in cards), default=None)


def _set(config: DictConfig, instance: str, values: dict[str, float]) -> None:
    for key, value in values.items():
        if INSTANCES in config:
            with open_dict(config):
                config[INSTANCES][instance][f"{ROLLOUT}.{key}"] = value
        else:
            OmegaConf.update(config, f"{ROLLOUT}.{key}", value)
