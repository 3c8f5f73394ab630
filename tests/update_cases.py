"""Our update and verl's, on verl's real workers in this one process: `python -m tests.update_cases FOLDER`.

It has a process to itself, because it sets verl's platform. Each `FOLDER/*/case.pt` gets a `result.pt`.
"""

import functools
import os
import sys
import traceback
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from omegaconf import OmegaConf
from verl import DataProto
from verl.trainer.ppo.core_algos import get_kl_controller
from verl.trainer.ppo.ray_trainer import apply_kl_penalty, compute_advantage
from verl.trainer.ppo.rollout_corr_helper import compute_rollout_correction_and_add_to_batch
from verl.utils import tensordict_utils as tu
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.metric import reduce_metrics
from verl.workers.engine.fsdp import FSDPEngineWithLMHead
from verl.workers.engine_workers import TrainingWorkerConfig
from verl.workers.utils.losses import value_loss
from verl.workers.utils.padding import response_from_nested, response_to_nested

from benchmarks.verl_step import verl_fields
from verl_arena.plugins.trainer.adapter_learner import AdapterLearner
from verl_arena.plugins.trainer.critic import Critic
from verl_arena.plugins.trainer.estimator import estimate_with_verl
from verl_arena.plugins.workers.policy import AnyDeviceWorker, PolicyWorker
from verl_arena.storage.checkpoint import PolicyState
from verl_arena.training.samples import to_samples
from verl_arena.training.updates import learn_from
from verl_arena.utils.loading import load_module


class GroupOfOne:
    """A worker, called as a worker group is."""

    world_size = 1

    def __init__(self, worker):
        self._worker = worker

    def gather_policy(self, with_optimizer=False):
        return [self._worker.gather_policy(with_optimizer)]

    def infer_batch(self, batch):
        return SimpleNamespace(get=lambda: self._worker.infer_batch(batch))

    def train_mini_batch(self, batch):
        return SimpleNamespace(get=lambda: self._worker.train_mini_batch(batch))

    def __getattr__(self, name):
        return getattr(self._worker, name)


def critic_of(config):
    config.critic.optim.total_training_steps = 1
    own = omega_conf_to_dataclass(config.critic)
    own.engine.infer_max_token_len_per_gpu = own.engine.max_token_len_per_gpu = 1024
    parts = {"model_config": own.model, "engine_config": own.engine, "optimizer_config": own.optim}
    critic = AnyDeviceWorker(TrainingWorkerConfig(model_type="value_model", checkpoint_config=own.checkpoint, **parts))
    critic.reset()
    critic.set_loss_fn(functools.partial(value_loss, config=own))
    return critic


def verls_update(config, actor, critic, turns):
    """Take the stages of verl's step in its order, on nested columns, with every pass and every row."""
    algorithm, options = config.algorithm, config.actor_rollout_ref.actor
    batch = verl_fields(turns).exclude("uid")
    mask = batch["response_mask"]

    def flagged(**flags):
        copy = batch.clone()
        tu.assign_non_tensor(copy, temperature=turns[0].temperature, use_remove_padding=False, **flags)
        return copy

    for name, is_reference in {"old_log_probs": False, "ref_log_prob": True}.items():
        output = actor.compute_log_prob(flagged(compute_loss=False, no_lora_adapter=is_reference))
        batch[name] = response_from_nested(output["log_probs"], mask)
    if config.arena.off_policy_steps:
        # As in verl's bypass mode.
        batch["old_log_probs"] = batch["rollout_log_probs"]
    if critic:
        batch["values"] = response_from_nested(critic.infer_batch(flagged(compute_loss=False))["values"], mask)

    data = DataProto(batch.to_padded_tensor(), {"uid": np.array([turn.group for turn in turns], dtype=object)})
    data.batch["token_level_scores"] = data.batch["token_level_rewards"] = data.batch["rm_scores"]
    if algorithm.use_kl_in_reward:
        data, _ = apply_kl_penalty(data, get_kl_controller(algorithm.kl_ctrl), algorithm.kl_penalty)
    data, _ = compute_rollout_correction_and_add_to_batch(data, algorithm.rollout_correction)
    estimator = algorithm.adv_estimator.removeprefix("arena_")
    scaled = algorithm.norm_adv_by_std_in_grpo
    data = compute_advantage(data, estimator, algorithm.gamma, algorithm.lam, 1, scaled, algorithm)
    for name in {"advantages", "returns", "response_mask", "rollout_is_weights"} & set(data.batch.keys()):
        batch[name] = response_to_nested(data.batch[name], mask)

    rows = len(turns) * options.ppo_mini_batch_size // config.data.train_batch_size
    sizes = {"global_batch_size": rows, "mini_batch_size": rows}
    actor.update_actor(flagged(**sizes, epochs=options.ppo_epochs, calculate_entropy=options.entropy_coeff != 0))
    return reduce_metrics(critic.train_mini_batch(flagged(**sizes))["metrics"]) if critic else {}


@contextmanager
def stock_engine(engine, kind=FSDPEngineWithLMHead):
    """Make the engine verl's own, with padded rows on transformers' attention, so that nothing of ours is in it."""
    shape = engine.module.config
    ours = type(engine), shape._attn_implementation
    engine.__class__, shape._attn_implementation = kind, "sdpa"
    try:
        yield
    finally:
        engine.__class__, shape._attn_implementation = ours


def with_a_flipped_advantage(estimator, trajectories):
    estimate = estimator(trajectories)
    advantages = estimate.advantages.copy()
    advantages[0] *= -1
    return replace(estimate, advantages=advantages)


def critics_losses(config, turns, seed):
    """Have a new critic take three steps towards the same returns."""
    config = config.copy()
    config.arena.seed, config.critic.optim.lr = seed, 1e-4
    critic = Critic(GroupOfOne(critic_of(config)), 1, lambda stage: nullcontext())
    samples = to_samples(turns, join=False)
    losses = []
    for _ in range(3):
        for sample, turn in zip(samples, turns, strict=True):
            sample.extras = {"returns": np.full_like(sample.logprobs, turn.reward)}
        critic.annotate(samples)
        losses.append(critic.update()["critic/vf_loss"])
    return losses


def run(config, adapter, turns):
    for path in config.arena.imports:
        load_module(path, "arena.imports")
    turns = [replace(turn, lag=config.arena.off_policy_steps) for turn in turns]
    actor = PolicyWorker(config.actor_rollout_ref, "actor")
    actor.init_model()
    critic = critic_of(config) if config.critic.enable else None
    groups = {"actor_rollout_wg": GroupOfOne(actor), "critic_wg": GroupOfOne(critic)}
    trainer = SimpleNamespace(config=config, use_critic=bool(critic), samplers=None, shares_devices=False, **groups)
    learner = AdapterLearner(trainer, 0.0, lambda stage: nullcontext())
    for policy in ("verl", "ours", "flipped"):
        actor.add_policy(policy, PolicyState(adapter))

    lr = config.actor_rollout_ref.actor.optim.lr
    verls, verls_config = actor, config
    if own := config.arena.policies.get("ours"):
        # verl's update then needs workers that were started with the policy's keys.
        verls_config = OmegaConf.merge(config, {"actor_rollout_ref": {"actor": own.actor}})
        verls = PolicyWorker(verls_config.actor_rollout_ref, "actor")
        verls.init_model()
        verls.add_policy("verl", PolicyState(adapter))
    verls.select_policy("verl", lr)
    with stock_engine(verls.actor.engine):
        result = {"verl_critic": verls_update(verls_config, verls, critic, turns)}
    result["verl"] = verls.gather_policy(with_optimizer=True).optimizer
    estimator = functools.partial(estimate_with_verl, config.algorithm, 1)
    result["metrics"] = learn_from(turns, "ours", lr, learner, estimator, lambda stage: nullcontext())
    result["critic"] = learner.finish_updates()
    flipped = functools.partial(with_a_flipped_advantage, estimator)
    learn_from(turns, "flipped", lr, learner, flipped, lambda stage: nullcontext())
    if critic:
        result["critic_losses"] = [critics_losses(config, turns, seed) for seed in (1, 1, 2)]
    return result | {policy: learner.policy_state(policy).optimizer for policy in ("ours", "flipped")}


if __name__ == "__main__":
    home = Path(sys.argv[1])
    torch.distributed.init_process_group("gloo", f"file://{home / 'store'}", rank=0, world_size=1)
    os.environ.update(WORLD_SIZE="1", RAY_LOCAL_WORLD_SIZE="1", RANK="0", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    for case in sorted(home.glob("*/case.pt")):
        try:
            result = run(**torch.load(case, weights_only=False))
        except Exception:
            result = {"error": traceback.format_exc()}
        torch.save(result, case.with_name("result.pt"))
