"""The GPUs that each model's workers and samplers are put on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from omegaconf import DictConfig
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from verl.single_controller.ray.base import RayResourcePool, ResourcePoolManager
from verl.utils.device import get_device_name

from verl_arena.plugins.resources import Pool, pools_of, wait_for_nodes
from verl_arena.settings.hosts import Host


class Places:
    def __init__(
        self, config: DictConfig, hosts: Sequence[Host], say: Callable[[str], None], while_waiting: Callable[[], None]
    ) -> None:
        self._pools = pools_of(config, hosts)
        self._wait = lambda pool: wait_for_nodes(pool, config.arena.resource_timeout, say, while_waiting)
        self._reserved: dict[str, RayResourcePool] = {}
        self._workers: dict[str, Any] = {}

    def for_trainer(self, host: Host, roles: Sequence[Any]) -> ResourcePoolManager:
        pool = self._pool_with(lambda pool: host in pool.trained)
        return _Reserved({}, dict.fromkeys(roles, pool.name), resource_pool_dict={pool.name: self._reserve(pool)})

    def note_workers(self, host: Host, workers: Any) -> None:
        self._workers.setdefault(self._pool_with(lambda pool: host in pool.trained).name, workers)

    def for_samplers(self, host: Host) -> tuple[Any, bool]:
        """A group of workers on their GPUs, and whether nothing is trained there."""
        pool = self._pool_with(lambda pool: host in pool.sampled)
        if pool.name not in self._workers:
            self._workers[pool.name] = _Markers.on(self._reserve(pool))
        return self._workers[pool.name], not pool.trained

    def _pool_with(self, has_it: Callable[[Pool], bool]) -> Pool:
        return next(filter(has_it, self._pools))

    def _reserve(self, pool: Pool) -> RayResourcePool:
        if pool.name not in self._reserved:
            self._wait(pool)
            own = RayResourcePool([pool.gpus_a_node] * pool.nodes, max_colocate_count=pool.cpus_a_rank)
            own.get_placement_groups(device_name=get_device_name())
            self._reserved[pool.name] = own
        return self._reserved[pool.name]


class _Reserved(ResourcePoolManager):
    def create_resource_pool(self) -> None:
        """It exists, and may hold another model's workers."""


class _Marker:
    """It holds a GPU's place. verl starts a sampler on the node and the device of such an actor."""


@dataclass
class _Markers:
    """As much of a worker group as verl's samplers read."""

    workers: list[Any]

    @classmethod
    def on(cls, pool: RayResourcePool) -> "_Markers":
        bundles = [(group, index) for group in pool.pgs for index in range(group.bundle_count)]
        strategies = (PlacementGroupSchedulingStrategy(group, index) for group, index in bundles)
        return cls([ray.remote(_Marker).options(num_gpus=1, scheduling_strategy=own).remote() for own in strategies])

    @property
    def world_size(self) -> int:
        return len(self.workers)
