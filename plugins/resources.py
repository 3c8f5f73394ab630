"""What a run reserves in Ray. verl would wait for missing CPUs for ever, and would not wait for a late node at all."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import ray
from omegaconf import DictConfig

from verl_arena.errors import ArenaError
from verl_arena.plugins.instance_config import instances_in
from verl_arena.settings.run import Settings
from verl_arena.settings.seats import ModelInstance

CPUS_A_RANK = 3
"""verl's `max_colocate_count`. Ray's CPUs are counters, not cores."""
_POLL_SECONDS, _REPEAT_SECONDS = 1, 60

Free = Mapping[str, float]
"""Amounts by Ray's names, such as `CPU` and `GPU`."""


@dataclass(frozen=True)
class Pool:
    """GPUs that are reserved together."""

    nodes: int
    gpus_a_node: int
    name: str = "the run"
    trained: Sequence[ModelInstance] = ()
    sampled: Sequence[ModelInstance] = ()

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_a_node

    @property
    def cpus_a_rank(self) -> int:
        """As many workers can share a GPU."""
        return max(CPUS_A_RANK, len(self.trained))

    def lacking_by_node(self, nodes: Sequence[Free]) -> str | None:
        """Once TransferQueue has its CPUs. The ranks of one of verl's nodes must be on one of Ray's."""
        gpus, cpus = self.gpus_a_node, self.cpus_a_rank * self.gpus_a_node
        if sum(min(free.get("GPU", 0) // gpus, free.get("CPU", 0) // cpus) for free in nodes) >= self.nodes:
            return None
        return (
            f"{self.name} needs {gpus} GPUs and {cpus} CPUs on each of {self.nodes} nodes, but after TransferQueue's "
            f"share, the nodes have only these free: {'; '.join(map(_amounts, nodes))}"
        )


def pools_of(config: DictConfig, instances: Sequence[ModelInstance]) -> list[Pool]:
    """The run's own, the samplers' if they have any, and those of single models."""
    trainer, rollout = config.trainer, config.actor_rollout_ref.rollout
    sharing = [instance for instance in instances if not instance.gpus]
    trained = [instance for instance in sharing if instance.ranks]
    pools = [Pool(trainer.nnodes, trainer.n_gpus_per_node, "the run", trained, () if rollout.nnodes else sharing)]
    if rollout.nnodes:
        pools.append(Pool(rollout.nnodes, rollout.n_gpus_per_node, "the sampling", (), sharing))
    for instance in instances:
        if instance.gpus:
            name = instance.name if instance.is_scorer else f"the model of {instance.name}"
            pools.append(Pool(instance.nodes, instance.gpus, name, [instance] if instance.ranks else (), [instance]))
    return pools


@dataclass(frozen=True)
class Needs:
    """All that a run reserves in Ray."""

    pools: Sequence[Pool]
    queue_cpus: int
    """For TransferQueue's controller and storage, on any node."""
    timeout: float = 0
    """Seconds to wait for all of it."""

    @classmethod
    def of(cls, config: DictConfig, settings: Settings) -> "Needs":
        """Read the needs from a config whose model instances are resolved."""
        backend = config.transfer_queue.backend
        units = backend.SimpleStorage.num_data_storage_units if backend.storage_backend == "SimpleStorage" else 0
        return cls(pools_of(config, instances_in(config, settings)), 1 + units, settings.arena.resource_timeout)

    @property
    def gpus(self) -> int:
        return sum(pool.gpus for pool in self.pools)

    @property
    def cpus(self) -> int:
        return sum(pool.cpus_a_rank * pool.gpus for pool in self.pools) + self.queue_cpus

    def lacking_in_all(self, free: Free) -> str | None:
        """Before the run has reserved anything."""
        if free.get("GPU", 0) >= self.gpus and free.get("CPU", 0) >= self.cpus:
            return None
        return (
            f"the run needs {self.gpus} GPUs and {self.cpus} CPUs ({CPUS_A_RANK} per GPU, and {self.queue_cpus} for "
            f"TransferQueue), and the cluster has {_amounts(free)} free"
        )


def wait_for_cluster(needs: Needs, address: str, say: Callable[[str], None]) -> None:
    """In the driver, before verl connects: its first processes would already wait in silence."""
    say(f"connecting to the Ray cluster at {address}")
    try:
        ray.init(address=address, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise ArenaError(f"Cannot join the Ray cluster at {address}: {error}") from None
    try:
        wait_until_none(lambda: needs.lacking_in_all(ray.available_resources()), needs.timeout, say)
    finally:
        ray.shutdown()


def wait_for_nodes(pool: Pool, timeout: float, say: Callable[[str], None], while_waiting: Callable[[], None]) -> None:
    """In the trainer, just before the pool is reserved."""

    def lacking() -> str | None:
        while_waiting()
        return pool.lacking_by_node(list(ray._private.state.available_resources_per_node().values()))

    wait_until_none(lacking, timeout, say)


def wait_until_none(lacking: Callable[[], str | None], timeout: float, say: Callable[[str], None]) -> None:
    started = time.monotonic()
    said, said_at = None, started
    while lack := lacking():
        now = time.monotonic()
        if now - started >= timeout:
            raise ArenaError(
                f"After arena.resource_timeout={timeout:g} s, {lack}. Ray's CPUs are only logical resources: "
                "`ray start --num-cpus` may name more than a node has."
            )
        if lack != said or now - said_at >= _REPEAT_SECONDS:
            say(f"waiting for Ray: {lack}")
            said, said_at = lack, now
        time.sleep(_POLL_SECONDS)


def _amounts(free: Free) -> str:
    return f"{free.get('GPU', 0):g} GPUs and {free.get('CPU', 0):g} CPUs"
