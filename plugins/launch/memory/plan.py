"""One pool's GPUs in a step's two phases: all its samplers work together, and then each model trains in turn."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from verl_arena.plugins.launch.memory.footprints import CONTEXT, Footprint, Training
from verl_arena.plugins.resources import Pool

USABLE = 0.95
"""Of a GPU's memory. The rest is for fragmentation, and for the estimate's own error."""
ENOUGH_ANSWERS = 8
"""A server that holds fewer answers of full length is spread over more GPUs."""


@dataclass(frozen=True)
class Asked:
    """What the user has set. The plan chooses what is None."""

    share: float | None
    """Of a GPU's memory, for all of its samplers together."""
    ways: int | None
    """The GPUs of a server."""


@dataclass(frozen=True)
class PoolPlan:
    """Amounts are bytes on each GPU, unless they are the host's."""

    pool: Pool
    trained: dict[str, Training]
    sampled: list[Footprint]
    on_gpu: bool
    ways: int
    asked_share: float | None
    card: float | None
    """The memory of a GPU, if it is known."""
    host_limit: float | None

    @property
    def contexts(self) -> float:
        """A critic shares its policy's process."""
        return CONTEXT * (len(self.pool.trained) + len(self.sampled)) if self.on_gpu else 0

    @property
    def idle(self) -> float:
        """What the samplers must leave room for while they work."""
        return self.contexts + sum(training.idle for training in self.trained.values())

    @property
    def update(self) -> float:
        """What training adds to that at its peak."""
        return max((training.peak - training.idle for training in self.trained.values()), default=0)

    @property
    def samplers_sleep(self) -> bool:
        return bool(self.trained) and all(footprint.sleeps for footprint in self.sampled)

    @property
    def fixed(self) -> float:
        """What the samplers take before they hold any answer."""
        return sum(footprint.sampler_weights(self.ways) + footprint.sampler_work() for footprint in self.sampled)

    @property
    def an_answer(self) -> float:
        """One answer of full length in each of the samplers."""
        return sum(footprint.an_answer(self.ways) for footprint in self.sampled)

    @cached_property
    def room(self) -> float | None:
        """What the samplers take together."""
        if self.card is None:
            return None
        if not self.sampled:
            return 0
        if self.asked_share:
            return self.asked_share * self.card
        return USABLE * self.card - self.idle - (0 if self.samplers_sleep else self.update)

    @property
    def answers(self) -> float:
        """How many answers of full length each server holds at once. Every model gets the same number."""
        return math.inf if self.room is None or not self.sampled else (self.room - self.fixed) / self.an_answer

    @property
    def shares(self) -> dict[str, float]:
        """Each sampler's `gpu_memory_utilization`, by its instance."""
        if self.card is None:
            return {}
        shares = {}
        for footprint in self.sampled:
            fixed = footprint.sampler_weights(self.ways) + footprint.sampler_work()
            amount = fixed + self.answers * footprint.an_answer(self.ways)
            shares[footprint.instance.name] = round(amount / self.card, 3)
        return shares

    @property
    def sampling_peak(self) -> float:
        """It has room for at least one answer."""
        return self.idle + max(self.room or 0, self.fixed + self.an_answer)

    @property
    def training_peak(self) -> float:
        if not self.samplers_sleep:
            return self.sampling_peak + self.update
        return self.idle + self.update + sum(footprint.asleep(self.ways) for footprint in self.sampled)

    @property
    def host_parts(self) -> dict[str, float]:
        """The host's memory on each node."""
        sleepers = [footprint for footprint in self.sampled if footprint.is_vllm and self.samplers_sleep]
        a_rank = {
            "offloaded": sum(training.host for training in self.trained.values()),
            "sleeping samplers": sum(footprint.sampler_weights(self.ways) for footprint in sleepers),
        }
        return {name: amount * self.pool.gpus_a_node for name, amount in a_rank.items() if amount and self.on_gpu}

    @property
    def fits_host(self) -> bool:
        return self.host_limit is None or sum(self.host_parts.values()) <= USABLE * self.host_limit


def best_plan(
    pool: Pool, footprints: Mapping[str, Footprint], asked: Asked, card: float | None, host: float | None
) -> PoolPlan:
    """Spread a server over the fewest GPUs that give it enough answers, or else over those that give it the most."""
    trained = {name: own for instance in pool.trained for name, own in footprints[instance.name].training.items()}
    sampled = [footprints[instance.name] for instance in pool.sampled]
    on_gpu = all(footprint.on_gpu for footprint in footprints.values())

    def can_split(ways: int) -> bool:
        return all(
            own.is_vllm and own.size.splits(ways) and pool.gpus_a_node % (ways * own.rollout.data_parallel_size) == 0
            for own in sampled
        )

    options = [asked.ways] if asked.ways else [1, *filter(can_split, range(2, pool.gpus_a_node + 1))]
    plans = [PoolPlan(pool, trained, sampled, on_gpu, ways, asked.share, card, host) for ways in options]
    return max(plans, key=lambda plan: (plan.fits_host, min(plan.answers, ENOUGH_ANSWERS)))
