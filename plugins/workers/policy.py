"""verl's FSDP worker, with a bank of policies and a temperature for each row."""

import functools
import gc
from typing import Any

import torch
from tensordict import TensorDict
from verl.single_controller.base.decorator import Dispatch, register
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_name, get_torch_device, set_expandable_segments
from verl.utils.distributed import initialize_global_process_group_ray
from verl.workers.engine_workers import ActorRolloutRefWorker, TrainingWorker

from verl_arena.models import attention  # noqa: F401 - registers packed SDPA
from verl_arena.plugins import startup
from verl_arena.plugins.cpu import engine  # noqa: F401 - registers itself
from verl_arena.plugins.names import TEMPERATURE
from verl_arena.plugins.workers import value_engine  # noqa: F401 - registers itself
from verl_arena.plugins.workers.bank import PolicyBank
from verl_arena.plugins.workers.loss import informed_loss
from verl_arena.storage.checkpoint import PolicyState


class AnyDeviceWorker(TrainingWorker):
    def __init__(self, config: Any) -> None:
        if get_device_name() == "cpu":
            # verl would ask for "cpu:gloo,cpu:gloo", which torch refuses.
            initialize_global_process_group_ray(backend="gloo")
        super().__init__(config)


class PolicyTrainingWorker(AnyDeviceWorker):
    def infer_batch(self, data: TensorDict) -> TensorDict:
        return super().infer_batch(_with_turn_temperatures(data))

    def train_mini_batch(self, data: TensorDict) -> TensorDict:
        return super().train_mini_batch(_with_turn_temperatures(data))


class PolicyWorker(ActorRolloutRefWorker):
    actor_worker_cls = PolicyTrainingWorker

    def __init__(self, config: Any, role: str, **kwargs: Any) -> None:
        # No rollout role: adapters reach the samplers from the trainer, not through verl's single-adapter sync.
        super().__init__(config, "actor", **kwargs)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def init_model(self) -> None:
        super().init_model()
        self.set_loss_fn(functools.partial(informed_loss, self.loss_fn))
        self.bank = PolicyBank(self.actor.engine)
        # From here on, garbage may hold device memory.
        gc.set_threshold(*startup.USUAL)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def add_policy(self, policy: str, state: PolicyState) -> None:
        self.bank.add(policy, state)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def forget_policies(self) -> None:
        self.bank.clear()

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def select_policy(self, policy: str, lr: float = 0.0) -> None:
        """Make a policy live, with the rate of its next update. verl's scheduler still ticks, and is overruled here."""
        self.bank.select(policy)
        for group in self.actor.engine.optimizer.param_groups:
            group["lr"] = lr

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def gather_policy(self, with_optimizer: bool = False) -> PolicyState | None:
        state = self.bank.gather(with_optimizer)
        return state if self.rank == 0 else None

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def release_memory(self) -> None:
        """Hand cached device memory back, so that the sampler can wake."""
        get_torch_device().synchronize()
        get_torch_device().empty_cache()
        # As at the end of verl's own weight sync. It keeps long packed sequences from fragmenting memory.
        set_expandable_segments(True)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def attention_implementation(self) -> str:
        return self.actor.engine.module.config._attn_implementation


def _with_turn_temperatures(data: TensorDict) -> TensorDict:
    if TEMPERATURE in data.keys():  # noqa: SIM118 - a TensorDict iterates over rows
        column = data.pop(TEMPERATURE)
        temperatures = (column.values() if column.is_nested else column).reshape(-1)
        data.pop("temperature")
        if torch.all(temperatures == temperatures[0]):
            # A scalar keeps fused kernels usable.
            tu.assign_non_tensor_data(data, "temperature", float(temperatures[0]))
        else:
            data["temperature"] = temperatures
    return data
