"""What a run reserves in Ray. verl would wait for missing CPUs for ever, and would not wait for a late node at all."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import ray
from omegaconf import DictConfig

from verl_arena.errors import ArenaError

CPUS_A_RANK = 3
"""verl's `max_colocate_count`. Ray's CPUs are counters, not cores."""
_POLL_SECONDS, _REPEAT_SECONDS = 1, 60

Free = Mapping[str, float]
"""Amounts by Ray's names, such as `CPU` and `GPU`."""


@dataclass(frozen=True)
class Needs:
    nodes: int
    gpus_a_node: int
    queue_cpus: int
    """For TransferQueue's controller and storage, on any node."""

    @classmethod
    def of(cls, config: DictConfig) -> "Needs":
        backend = config.transfer_queue.backend
        units = backend.SimpleStorage.num_data_storage_units if backend.storage_backend == "SimpleStorage" else 0
        return cls(config.trainer.nnodes, config.trainer.n_gpus_per_node, 1 + units)

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_a_node

    @property
    def cpus(self) -> int:
        return CPUS_A_RANK * self.gpus + self.queue_cpus

    def lacking_in_all(self, free: Free) -> str | None:
        """Before the run has reserved anything."""
        if free.get("GPU", 0) >= self.gpus and free.get("CPU", 0) >= self.cpus:
            return None
        return (
            f"the run needs {self.gpus} GPUs and {self.cpus} CPUs ({CPUS_A_RANK} a GPU, and {self.queue_cpus} for "
            f"TransferQueue), and the cluster has {_amounts(free)} free"
        )

    def lacking_by_node(self, nodes: Sequence[Free]) -> str | None:
        """Once TransferQueue has its CPUs. The ranks of one of verl's nodes must be on one of Ray's."""
        gpus, cpus = self.gpus_a_node, CPUS_A_RANK * self.gpus_a_node
        if sum(min(free.get("GPU", 0) // gpus, free.get("CPU", 0) // cpus) for free in nodes) >= self.nodes:
            return None
        return (
            f"the run needs {gpus} GPUs and {cpus} CPUs on each of {self.nodes} nodes, and beside TransferQueue the "
            f"nodes have free: {'; '.join(map(_amounts, nodes))}"
        )


def wait_for_cluster(config: DictConfig, address: str, say: Callable[[str], None]) -> None:
    """In the driver, before verl connects: its first processes would already wait in silence."""
    say(f"connecting to the Ray cluster at {address}")
    try:
        ray.init(address=address, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise ArenaError(f"Cannot join the Ray cluster at {address}: {error}") from None
    needs = Needs.of(config)
    try:
        wait_until_none(lambda: needs.lacking_in_all(ray.available_resources()), config.arena.resource_timeout, say)
    finally:
        ray.shutdown()


def wait_for_nodes(config: DictConfig, say: Callable[[str], None], while_waiting: Callable[[], None]) -> None:
    """In the trainer, just before verl places its workers."""
    needs = Needs.of(config)

    def lacking() -> str | None:
        while_waiting()
        return needs.lacking_by_node(list(ray._private.state.available_resources_per_node().values()))

    wait_until_none(lacking, config.arena.resource_timeout, say)


def wait_until_none(lacking: Callable[[], str | None], timeout: float, say: Callable[[str], None]) -> None:
    started = time.monotonic()
    said, said_at = None, started
    while lack := lacking():
        now = time.monotonic()
        if now - started >= timeout:
            raise ArenaError(
                f"After arena.resource_timeout={timeout:g} s, {lack}. Ray's CPUs are only counters: "
                "`ray start --num-cpus` may name more than a node has."
            )
        if lack != said or now - said_at >= _REPEAT_SECONDS:
            say(f"waiting for Ray: {lack}")
            said, said_at = lack, now
        time.sleep(_POLL_SECONDS)


def _amounts(free: Free) -> str:
    return f"{free.get('GPU', 0):g} GPUs and {free.get('CPU', 0):g} CPUs"
