"""Our FSDP worker in this one process, with our engine or with one of verl's in it."""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig
from tensordict import TensorDict
from transformers import Qwen3ForCausalLM
from verl.workers.engine.fsdp import FSDPEngineWithLMHead

from benchmarks.update.work import Work
from verl_arena.hydra_config.compose import compose
from verl_arena.plugins.launch.attention import settle_attention
from verl_arena.plugins.launch.keys.paths import ACTOR, MODEL
from verl_arena.plugins.launch.memory import take_asked
from verl_arena.plugins.launch.models import shape_of
from verl_arena.plugins.names import ON_POLICY
from verl_arena.plugins.trainer.batch import build_batch
from verl_arena.plugins.workers.policy import PolicyWorker

OURS, DEFAULT, FUSED = "ours", "verl's default", "verl's fused kernels"
UNFUSED_FORWARD = Qwen3ForCausalLM.forward


def join_a_group_of_one(device: str) -> None:
    os.environ.update(WORLD_SIZE="1", RAY_LOCAL_WORLD_SIZE="1", RANK="0", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    backend = "gloo" if device == "cpu" else "cpu:gloo,cuda:nccl"
    torch.distributed.init_process_group(backend, f"file://{tempfile.mkdtemp()}/store", rank=0, world_size=1)


def config_for(model: Path, device: str, fused: bool = False) -> DictConfig:
    hardware = "twin" if device == "cpu" else "gpu"
    overrides = [f"{MODEL}.path={model}", f"{MODEL}.use_fused_kernels={fused}", f"{ACTOR}.optim.total_training_steps=1"]
    config = compose(["+recipe=grpo", f"hardware={hardware}", "scale=paper", "trainer.n_gpus_per_node=1", *overrides])
    config.actor_rollout_ref.actor.optim.lr_scheduler_type = "constant"
    take_asked(config)
    settle_attention(config, MODEL, shape_of(config, MODEL), here=True)
    return config


def batch_of(work: Work, vocabulary: int) -> TensorDict:
    """Every engine is spared the pass for the old log-probs, which a plain verl step makes."""
    sizes = {"global_batch_size": work.rows, "mini_batch_size": work.rows}
    return build_batch(work.samples(vocabulary), calculate_entropy=False, **sizes, **{ON_POLICY: True})


class Contender:
    """verl's engines get our attention on whole sequences, which stands in for flash-attn."""

    def __init__(self, name: str, model: Path, device: str) -> None:
        Qwen3ForCausalLM.forward = UNFUSED_FORWARD
        self._device = torch.get_device_module(device)
        self._worker = PolicyWorker(config_for(model, device, fused=name == FUSED).actor_rollout_ref, "actor")
        self._worker.init_model()
        self.engine: Any = self._worker.actor.engine
        if name != OURS:
            self.engine.__class__ = FSDPEngineWithLMHead
        # For its fused kernels, verl replaces the method of the model's class.
        self._forward = Qwen3ForCausalLM.forward

    def seconds(self, work: Work) -> float:
        """Time one whole update, with its optimizer step."""
        Qwen3ForCausalLM.forward = self._forward
        batch = batch_of(work, self.engine.module.config.vocab_size)
        started = time.perf_counter()
        self._worker.update_actor(batch)
        self._device.synchronize()
        return time.perf_counter() - started
