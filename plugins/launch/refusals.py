"""Configs that cannot work, by our rules or by verl's. Each is refused by name before Ray starts."""

import contextlib
import io

from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf
from verl.trainer.ppo.core_algos import ADV_ESTIMATOR_REGISTRY
from verl.trainer.ppo.utils import need_critic, need_reference_policy
from verl.utils.config import omega_conf_to_dataclass, validate_config

from verl_arena.errors import ArenaError
from verl_arena.plugins import advantages
from verl_arena.plugins.launch.keys import refuse_keys
from verl_arena.plugins.launch.keys.paths import ACTOR, MODEL, ROLLOUT
from verl_arena.settings.run import Settings
from verl_arena.settings.schedule import SCHEDULES
from verl_arena.utils.validation import Count, NonNegative, Positive, parse, require_known

_NEEDS_MORE = {
    "remax": "a greedy baseline answer",
    "gdpo": "several rewards a row",
    "optimal_token_baseline": "per-token statistics",
    "tir_optimal_token_baseline": "per-token statistics",
}
POSITIVE = (
    "data.train_batch_size",
    "trainer.nnodes",
    "trainer.n_gpus_per_node",
    "trainer.total_epochs",
    "arena.max_idle_steps",
    f"{ACTOR}.ppo_mini_batch_size",
    f"{ACTOR}.ppo_epochs",
    f"{ROLLOUT}.n",
    f"{ROLLOUT}.val_kwargs.n",
    f"{ROLLOUT}.agent.num_workers",
)


def refuse_unsupported(config: DictConfig, settings: Settings) -> None:
    refuse_keys(config)
    for key in POSITIVE:
        if not isinstance(value := OmegaConf.select(config, key), int) or value < 1:
            raise ArenaError(f"{key} must be a whole number above 0, not {value}.")
    _check_estimator(config)
    _check_update(config, settings)
    rollout = config.actor_rollout_ref.rollout
    if "dummy" in rollout.load_format:
        raise ArenaError(f"{ROLLOUT}.load_format={rollout.load_format} is not supported: a sampler loads its own base.")
    if not 0 < rollout.gpu_memory_utilization <= 1:
        raise ArenaError(f"{ROLLOUT}.gpu_memory_utilization must be in (0, 1], not {rollout.gpu_memory_utilization}.")
    if "embedded" in rollout.name:
        for key in ("tensor_model_parallel_size", "data_parallel_size", "expert_parallel_size"):
            if rollout[key] != 1:
                raise ArenaError(f"{ROLLOUT}.{key}={rollout[key]} needs {ROLLOUT}.name=vllm.")
    if not rollout.nnodes and rollout.n_gpus_per_node != config.trainer.n_gpus_per_node:
        raise ArenaError(f"{ROLLOUT}.n_gpus_per_node gives the samplers GPUs of their own only with {ROLLOUT}.nnodes.")
    if parse(NonNegative, rollout.nnodes, f"{ROLLOUT}.nnodes"):
        parse(Count, rollout.n_gpus_per_node, f"{ROLLOUT}.n_gpus_per_node")
    correction = config.algorithm.rollout_correction or {}
    if settings.arena.off_policy_steps and not correction.get("rollout_is"):
        parse(Positive, correction.get("rollout_is_threshold", 1), "algorithm.rollout_correction.rollout_is_threshold")


def refuse_as_verl_would(config: DictConfig) -> None:
    """verl's own checks of the completed config, some of which it would make only in a worker."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            validate_config(config, need_reference_policy(config), need_critic(config))
        omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
    except (AssertionError, ValueError, InstantiationException) as error:
        raise ArenaError(f"verl refuses this config: {error}") from None


def _check_estimator(config: DictConfig) -> None:
    name = config.algorithm.adv_estimator
    if name == "gae" and not config.critic.enable:
        raise ArenaError("algorithm.adv_estimator=gae needs the critic, and critic.enable is off.")
    if name in _NEEDS_MORE:
        raise ArenaError(f"algorithm.adv_estimator={name} is not supported: it needs {_NEEDS_MORE[name]}.")
    advice = "For one of your own, list its file in arena.imports."
    require_known([name], ADV_ESTIMATOR_REGISTRY, "algorithm.adv_estimator", advice)
    if name in advantages.GROUP_RELATIVE and config.actor_rollout_ref.rollout.n < 2:
        raise ArenaError(f"algorithm.adv_estimator={name} compares a problem's answers: set {ROLLOUT}.n to 2 or more.")


def _check_update(config: DictConfig, settings: Settings) -> None:
    actor = config.actor_rollout_ref.actor
    if config.data.train_batch_size % actor.ppo_mini_batch_size:
        raise ArenaError(
            f"data.train_batch_size={config.data.train_batch_size} must be a multiple of "
            f"{ACTOR}.ppo_mini_batch_size={actor.ppo_mini_batch_size}."
        )
    if not settings.policies:
        raise ArenaError("arena.roles seats only the frozen base, so there is nothing to train.")
    require_known([actor.optim.lr_scheduler_type], SCHEDULES, f"{ACTOR}.optim.lr_scheduler_type")
    for name, policy in settings.policies.items():
        if policy.schedule:
            require_known([policy.schedule], SCHEDULES, f"arena.policies.{name}.schedule")
    temperatures = {settings.sampling_for(role, training=True).temperature for role in settings.roles}
    if config.actor_rollout_ref.model.use_fused_kernels and len(temperatures) > 1:
        raise ArenaError(f"{MODEL}.use_fused_kernels=true needs one temperature for all roles.")
