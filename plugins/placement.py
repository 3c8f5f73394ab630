"""The GPUs that each model's workers and samplers are put on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from verl.single_controller.ray.base import RayResourcePool, ResourcePoolManager
from verl.utils.device import get_device_name

from verl_arena.plugins.resources import Needs, Pool, wait_for_nodes
from verl_arena.settings.seats import ModelInstance


class Placement:
    """Reserves each pool of GPUs when it is first needed, and says which pool an instance is on."""

    def __init__(self, needs: Needs, say: Callable[[str], None], while_waiting: Callable[[], None]) -> None:
        self._pools = needs.pools
        self._wait = lambda pool: wait_for_nodes(pool, needs.timeout, say, while_waiting)
        self._reserved: dict[str, RayResourcePool] = {}
        self._workers: dict[str, Any] = {}

    def for_trainer(self, instance: ModelInstance, roles: Sequence[Any]) -> ResourcePoolManager:
        """Return the pool manager that verl's trainer of this instance puts its `roles` on."""
        pool = self._training_pool(instance)
        return _Reserved({}, dict.fromkeys(roles, pool.name), resource_pool_dict={pool.name: self._reserve(pool)})

    def note_workers(self, instance: ModelInstance, workers: Any) -> None:
        """Keep the instance's worker group, so that samplers can be put beside it."""
        self._workers.setdefault(self._training_pool(instance).name, workers)

    def for_samplers(self, instance: ModelInstance) -> tuple[Any, bool]:
        """Return a worker group on the GPUs of the instance's samplers, and whether nothing is trained there."""
        pool = next(pool for pool in self._pools if instance in pool.sampled)
        if pool.name not in self._workers:
            self._workers[pool.name] = _Markers.on(self._reserve(pool))
        return self._workers[pool.name], not pool.trained

    def _training_pool(self, instance: ModelInstance) -> Pool:
        return next(pool for pool in self._pools if instance in pool.trained)

    def _reserve(self, pool: Pool) -> RayResourcePool:
        if pool.name not in self._reserved:
            self._wait(pool)
            reserved = RayResourcePool([pool.gpus_a_node] * pool.nodes, max_colocate_count=pool.cpus_a_rank)
            reserved.get_placement_groups(device_name=get_device_name())
            self._reserved[pool.name] = reserved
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
