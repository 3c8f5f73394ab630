"""verl's FSDP worker, with a store of adapters or one fully fine-tuned policy."""

import functools
import gc
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import ray
import torch
from tensordict import TensorDict
from verl.single_controller.base.decorator import Dispatch, register
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_name, get_torch_device, set_expandable_segments
from verl.utils.distributed import initialize_global_process_group_ray
from verl.workers.engine_workers import ActorRolloutRefWorker, TrainingWorker

from verl_arena.models.attention import avoid_cudnn_attention
from verl_arena.plugins import startup
from verl_arena.plugins.rendezvous import ON_LOOPBACK, open_store
from verl_arena.plugins.rollout.receiving import Bucket, this_node
from verl_arena.plugins.workers import engine, value_engine  # noqa: F401 - they register themselves
from verl_arena.plugins.workers.adapters import AdapterStore
from verl_arena.plugins.workers.full_weights import FullWeights
from verl_arena.plugins.workers.loss import informed_loss
from verl_arena.storage.checkpoint import PolicyState

on_all_ranks = register(dispatch_mode=Dispatch.ONE_TO_ALL)


class AnyDeviceWorker(TrainingWorker):
    def __init__(self, config: Any) -> None:
        if os.environ["WORLD_SIZE"] == os.environ["RAY_LOCAL_WORLD_SIZE"]:
            os.environ.update(ON_LOOPBACK, MASTER_ADDR="127.0.0.1")
        if os.environ["RANK"] == "0":
            open_store(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        if get_device_name() == "cpu":
            # verl would ask for "cpu:gloo,cpu:gloo", which torch refuses.
            initialize_global_process_group_ray(backend="gloo")
        avoid_cudnn_attention()
        super().__init__(config)


class PolicyTrainingWorker(AnyDeviceWorker):
    full: FullWeights | None = None

    def infer_batch(self, data: TensorDict) -> TensorDict:
        as_reference = self.full and tu.pop(data, "no_lora_adapter", False)
        with self.full.untrained() if self.full and as_reference else nullcontext():
            return super().infer_batch(data)


class PolicyWorker(ActorRolloutRefWorker):
    actor_worker_cls = PolicyTrainingWorker

    def __init__(self, config: Any, role: str, **kwargs: Any) -> None:
        # No rollout role: verl's own sync carries one adapter, and only to a sampler on the same GPUs.
        super().__init__(config, "actor", **kwargs)

    @on_all_ranks
    def init_model(self) -> None:
        super().init_model()
        self.set_loss_fn(functools.partial(informed_loss, self.loss_fn))
        if self.config.model.lora_rank:
            self.adapters = AdapterStore(self.actor.engine)
        else:
            self.actor.full = FullWeights(self.actor.engine)
        # From here on, garbage may hold device memory.
        gc.set_threshold(*startup.USUAL)

    @on_all_ranks
    def add_policy(self, policy: str, state: PolicyState) -> None:
        self.adapters.add(policy, state)

    @on_all_ranks
    def forget_policies(self) -> None:
        self.adapters.clear()

    @on_all_ranks
    def select_policy(self, policy: str, lr: float = 0.0, loss: Mapping[str, Any] | None = None) -> None:
        """Activate a policy, with the rate and the actor's keys of its next update.

        verl's scheduler still ticks, and is overruled here.
        """
        if not self.actor.full:
            self.adapters.select(policy)
        for group in self.actor.engine.optimizer.param_groups:
            group["lr"] = lr
        if loss:
            own = replace(self.loss_fn.keywords["config"], **loss)
            self.set_loss_fn(functools.partial(informed_loss, functools.partial(self.loss_fn, config=own)))
            self.actor.engine.optimizer_config.clip_grad = loss["grad_clip"]

    @on_all_ranks
    def gather_policy(self, with_optimizer: bool = False) -> PolicyState | None:
        state = self.adapters.gather(with_optimizer)
        return state if self.rank == 0 else None

    @on_all_ranks
    def keep_reference(self) -> None:
        self.actor.full.keep_start()

    @on_all_ranks
    def weight_buckets(self) -> list[list[str]]:
        return self.actor.full.buckets()

    @on_all_ranks
    def share_weights(self, names: Sequence[str], sampler_nodes: Collection[str]) -> Bucket | None:
        """Offer these weights in the samplers' precision, and under the names that they read, as a bucket."""
        rollout = self.config.rollout
        dtype = torch.bfloat16 if rollout.dtype == "bfloat16" else torch.float32
        shared = self.actor.full.share(names, dtype, as_stored="vllm" in rollout.name)
        if shared is None:
            return None
        node = this_node()
        return Bucket(node, shared, ray.put(shared.memory().numpy()) if set(sampler_nodes) - {node} else None)

    @on_all_ranks
    def save_weights(self, folder: str) -> None:
        self.actor.full.save_weights(folder)

    @on_all_ranks
    def save_optimizer(self, folder: str) -> None:
        self.actor.full.save_optimizer(folder)

    @on_all_ranks
    def load_full(self, weights: str, optimizer: str) -> None:
        self.actor.full.load_weights(weights)
        self.actor.full.load_optimizer(optimizer)

    @on_all_ranks
    def release_memory(self) -> None:
        """Hand cached device memory back, so that the sampler can wake."""
        if self.actor.full:
            self.actor.full.buffer.close()
        get_torch_device().synchronize()
        get_torch_device().empty_cache()
        # As at the end of verl's own weight sync. It keeps long packed sequences from fragmenting memory.
        set_expandable_segments(True)

    @on_all_ranks
    def attention_implementation(self) -> str:
        return self.actor.engine.module.config._attn_implementation
